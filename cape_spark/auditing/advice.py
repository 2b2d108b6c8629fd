"""Which N to use."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from cape_spark.auditing.cuts import TAIL_FIRST
from cape_spark.auditing.losses import EXPANSION_RECALL, GAIN_KEPT
from cape_spark.auditing.sizes import Finding

GOALS = {GAIN_KEPT: "CAPE's tail gain", EXPANSION_RECALL: "the exact expansion"}
_FINEST_GAP = 0.005  # an N this close to the target is as good as on it, so no sample need tell them apart


class Advice(NamedTuple):
    top_n: int | None
    verdict: str
    reason: str


def advise(findings: Sequence[Finding], metric: str, target: float, sampled: int, users: int) -> Advice:
    """The smallest N whose whole interval for `metric` meets the target."""
    goal, rows = f"{target:.0%} of {GOALS[metric]}", curve(findings, TAIL_FIRST, metric)
    if not rows:
        reason = f"With untruncated tables, the {sampled:,} sampled users show none of {GOALS[metric]} to keep."
        more = " Raise audit.users tenfold." if sampled < users else " That is every user, so no sample would do."
        return Advice(None, "Too little to tell", reason + more)
    meeting = next((row for row in rows if row.low is not None and row.low >= target), None)
    earlier = rows[: rows.index(meeting)] if meeting else rows
    open_rows = [row for row in earlier if row.high is not None and row.high >= target]
    doubt = ""
    if open_rows:
        row = next((row for row in open_rows if row.value >= target), open_rows[-1])
        assert row.high is not None
        needed = ceil(sampled * ((row.high - row.value) / max(abs(row.value - target), _FINEST_GAP)) ** 2)
        limit = f", and the log has {users:,}" if needed > users else "; set audit.users"
        doubt = f" {_keeps(row)}, which may or may not be enough. About {needed:,} users would tell{limit}."
    if meeting:
        return Advice(
            meeting.top_n, f"Use top_n = {meeting.top_n}", f"{_keeps(meeting)}, and the target is {goal}.{doubt}"
        )
    if open_rows:
        return Advice(None, "The sample is too small to tell", f"The target is {goal}.{doubt}")
    return Advice(
        None, "No N meets the target", f"{_keeps(rows[-1])}, and the target is {goal}. Add a larger N to audit.top_n."
    )


def curve(findings: Sequence[Finding], policy: str, metric: str) -> list[Finding]:
    """By N."""
    return sorted(
        (row for row in findings if (row.policy, row.metric) == (policy, metric)), key=lambda row: row.top_n or 0
    )


def _keeps(row: Finding) -> str:
    interval = f" ({row.low:.1%} to {row.high:.1%})" if row.low != row.high else ""
    return f"N = {row.top_n} keeps {row.value:.1%}{interval}"
