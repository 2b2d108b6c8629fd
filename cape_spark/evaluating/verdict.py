"""Which method to ship, in a few sentences that a person can act on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cape_spark.evaluating.methods import ALONE, BACKBONE, BASELINES, COUNTS_ONLY
from cape_spark.evaluating.metrics import Metric
from cape_spark.evaluating.results import gain_name
from cape_spark.evaluating.tuning import Rule, Trial


class Verdict(NamedTuple):
    method: str
    """The best of those that `refresh` can run."""
    baseline: str
    """The best one."""
    beats_baselines: bool
    headline: str
    reasons: list[str]


def judge(chosen: Mapping[str, Trial], served: Sequence[str], rule: Rule, metrics: Sequence[Metric], k: int) -> Verdict:
    """The method is picked on the validation split, and must then clearly beat the test split's best baseline."""
    rows = {(row.method, row.segment, row.metric): row for row in metrics if (row.split, row.k) == ("test", k)}

    def rate(method: str, segment: str = "all") -> float:
        return row.value if (row := rows.get((method, segment, "hit_rate"))) else 0

    def gain(method: str, over: str, segment: str = "all") -> Metric:
        return rows[method, segment, f"hit_rate{gain_name(over)}"]

    def beats(method: str, other: str) -> bool:
        return (gain(method, other).low or 0) > 0

    def against(method: str, other: str) -> str:
        return f"{_points(gain(method, other))} against {_named(other)} at {rate(other):.2%}"

    best_first = sorted(served, key=lambda name: -chosen[name].hit_rate)
    method = rule([chosen[name]._replace(parameters=name) for name in best_first], chosen.get(BACKBONE)).parameters
    counts = next((name for name in chosen if name.endswith(ALONE)), COUNTS_ONLY)
    notes = []
    if BACKBONE in chosen:
        best = next(name for name in [method, *best_first] if not name.endswith(ALONE))
        if not beats(best, counts):
            notes.append(f"The backbone adds nothing over counts: with it, {best} gets {against(best, counts)}.")
            method = counts if counts in served else method
        elif beats(COUNTS_ONLY, BACKBONE):
            notes.append(f"On its own the backbone is behind {COUNTS_ONLY}, but it adds {against(best, counts)}.")

    baseline = max((name for name in BASELINES if name in chosen), key=rate)
    reference = BACKBONE if BACKBONE in chosen else baseline
    gains = ", and ".join(against(method, other) for other in dict.fromkeys([baseline, reference]))
    reasons = [f"On the test split {method} has an HR@{k} of {rate(method):.2%}: {gains}."]
    if (method, "head", "hit_rate") in rows and (method, "tail", "hit_rate") in rows:
        head, tail = (_points(gain(method, reference, segment)) for segment in ("head", "tail"))
        cost = "costs" if rate(method, "head") < rate(reference, "head") else "does not cost"
        reasons.append(f"Beside {_named(reference)} it {cost} the head: {head}, and the tail gets {tail}.")
    wins = beats(method, baseline)
    return Verdict(
        method, baseline, wins, f"Ship {method}" if wins else f"Nothing clearly beats {baseline}", reasons + notes
    )


def _named(method: str) -> str:
    return "the backbone" if method == BACKBONE else method


def _points(gain: Metric) -> str:
    assert gain.low is not None
    assert gain.high is not None
    return f"{100 * gain.value:+.2f} points ({100 * gain.low:+.2f} to {100 * gain.high:+.2f})"
