"""The rules by which a method's parameters are chosen on the validation split. The first trial wins a tie."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cape_spark.ranking.rankers.ranker import Parameters

KEPT_SHARE, KEPT_HEAD_SHARE = 0.96, 0.9
"""What the balanced rule keeps of the hits, and of the head's, that a method has where it has most."""


class Trial(NamedTuple):
    """One method's hit rates on the validation split, at one point of its grid."""

    parameters: Parameters
    hit_rate: float
    tail_hit_rate: float
    head_hit_rate: float


Rule = Callable[[Sequence[Trial], Trial | None], Trial]
"""From the trials, and the backbone's if there is one, to the choice."""


def by_the_paper(trials: Sequence[Trial], backbone: Trial | None) -> Trial:
    """The best on the tail among those no worse than the backbone overall, or else the first."""
    if backbone is None:
        return balanced(trials, None)
    return _best_tail([trial for trial in trials if trial.hit_rate >= backbone.hit_rate] or trials[:1])


def balanced(trials: Sequence[Trial], backbone: Trial | None) -> Trial:
    """The best on the tail among those that keep the backbone's head and nearly the best overall rate, or else that."""
    best = most_hits(trials, backbone)
    head = max(KEPT_HEAD_SHARE * best.head_hit_rate, backbone.head_hit_rate if backbone else 0)
    kept = [trial for trial in trials if trial.hit_rate >= KEPT_SHARE * best.hit_rate and trial.head_hit_rate >= head]
    return _best_tail(kept or [best])


def most_hits(trials: Sequence[Trial], _: Trial | None) -> Trial:
    return max(trials, key=lambda trial: trial.hit_rate)


RULES: dict[str, Rule] = {"balanced": balanced, "paper": by_the_paper}


def _best_tail(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.tail_hit_rate)
