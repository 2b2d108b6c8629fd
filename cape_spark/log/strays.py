"""Finds the times that cannot be the log's own: in another unit, in the future, or far from the others."""

from datetime import datetime
from typing import NamedTuple

import numpy as np

from cape_spark.log.moments import FIRST_DATE, Clock

_YEAR = 365.25 * 86_400
_LONGEST_GAP = 10  # years with no event
_AHEAD = 86_400  # seconds; a time in a wrong zone is not yet in the future
_UNITS = {1: "seconds", 1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}


class Years(NamedTuple):
    """Times counted by their size: up to 0, too small for dates, and then for each unit each year and the future."""

    counts: np.ndarray
    examples: np.ndarray

    @staticmethod
    def of(times: np.ndarray, clock: datetime) -> tuple["Years", np.ndarray]:
        """Also each time's place in the counts."""
        future = clock.timestamp() + _AHEAD
        starts = np.append(np.arange(FIRST_DATE, future, _YEAR), future)
        edges = np.append(np.finfo(float).tiny, np.outer(list(_UNITS), starts))
        places = np.searchsorted(edges, times, "right")
        examples = np.zeros(len(edges) + 1, times.dtype)
        examples[places] = times
        return Years(np.bincount(places, minlength=len(examples)), examples), places

    def merge(self, other: "Years") -> "Years":
        return Years(self.counts + other.counts, np.where(self.counts, self.examples, other.examples))

    def usual(self) -> np.ndarray:
        """Marks the fullest stretch of years in one unit that has no long gap."""
        by_unit = np.arange(2, len(self.counts)).reshape(len(_UNITS), -1)[:, :-1]
        stretches = []
        for places in (np.append(1, by_unit[0]), *by_unit[1:]):
            held = places[self.counts[places] > 0]
            stretches += np.split(held, np.flatnonzero(np.diff(held) > _LONGEST_GAP) + 1)
        fullest = max(reversed(stretches), key=lambda places: self.counts[places].sum())
        usual = np.zeros(len(self.counts), bool)
        usual[fullest] = True
        usual[0] = usual[1] or not len(fullest)
        # Numbers that climb from near 0 are an order, however far they go.
        return np.ones_like(usual) if usual[1] and len(fullest) > 1 else usual

    def explain(self) -> str:
        usual, held = self.usual(), self.counts > 0
        strays = " and ".join(map(_show, self.examples[held & ~usual][[0, -1]][: (held & ~usual).sum()]))
        others = "".join(f", far from usual ones such as {_show(time)}" for time in self.examples[held & usual][-1:])
        return (
            f"Some times are in the future, in another unit or out of range, as in {strays}{others}. If the numbers "
            'give only an order, name their column in interactions.order and set interactions.time = "".'
        )


def _show(time: np.number) -> str:
    number, clock = np.format_float_positional(float(time), trim="-"), Clock.of(float(time), "UTC")
    if not clock.has_dates:
        return f"{number} (before 1974)"
    return f"{number} ({clock.show(float(time))} in {_UNITS[clock.ticks_per_second]})"
