"""The paper's rule for choosing a weight, which every method follows."""

from collections.abc import Sequence
from typing import NamedTuple


class Parameters(NamedTuple):
    """What tuning chooses. The names are those of the `recommend` settings; only `blend` has the bonuses."""

    weight: float = 0.0
    tail_bonus: float = 0.0
    repeat_bonus: float = 0.0


class Trial(NamedTuple):
    """One method's hit rates on the validation split, at one point of its grid."""

    weights: Parameters
    hit_rate: float
    tail_hit_rate: float


def choose(trials: Sequence[Trial], backbone_hit_rate: float) -> Trial:
    """The best on the tail among those no worse than the backbone overall; the first on a tie, or if none is."""
    kept = [trial for trial in trials if trial.hit_rate >= backbone_hit_rate]
    return max(kept, key=lambda trial: trial.tail_hit_rate, default=trials[0])
