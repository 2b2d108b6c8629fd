"""Times on the log's own scale, to and from dates."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cape_spark.settings.section import Moment

UNITS = ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3))  # from this size on, an epoch number has so many ticks a second
FIRST_DATE = 1e8  # 1973 in seconds; smaller numbers are taken for a mere order


def ticks_per_second(newest: float) -> float:
    """Seconds, milliseconds, microseconds or nanoseconds: dates from 1973 to 5138 leave no doubt."""
    return next((ticks for size, ticks in UNITS if newest >= size), 1)


def to_ticks(moment: Moment, newest: float, zone: str) -> float:
    """A setting's moment on the scale of a log whose newest time is `newest`. A number already is."""
    if not isinstance(moment, date):
        return moment
    clock = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    return clock.replace(tzinfo=clock.tzinfo or ZoneInfo(zone)).timestamp() * ticks_per_second(newest)


def to_datetime(ticks: float) -> datetime:
    return datetime.fromtimestamp(ticks / ticks_per_second(ticks), UTC)


@dataclass(frozen=True)
class Clock:
    """What a log's times mean."""

    ticks_per_second: float = 0
    """0 where they are only an order."""
    zone: str = "UTC"

    @staticmethod
    def of(newest: float, zone: str) -> "Clock":
        return Clock(ticks_per_second(newest) if newest >= FIRST_DATE else 0, zone)

    @property
    def has_dates(self) -> bool:
        return self.ticks_per_second > 0

    def show(self, ticks: float) -> str:
        if self.has_dates:
            with suppress(ValueError, OverflowError, OSError):  # a setting may name a number that is no date
                moment = datetime.fromtimestamp(ticks / self.ticks_per_second, ZoneInfo(self.zone))
                return f"{moment:%Y-%m-%d %H:%M:%S %Z}"
        return f"{ticks:.15g}"

    def days(self, times: np.ndarray) -> np.ndarray:
        """These consecutive events' times in days. Without dates, each event counts as a day."""
        return times / (86_400 * self.ticks_per_second) if self.has_dates else np.arange(float(len(times)))

    def last_refresh(self, times: np.ndarray, hours: float) -> np.ndarray:
        """The latest refresh that is not after each time, if one comes every so many hours from local midnight."""
        if not hours:
            return times
        utc = pa.array((times // int(self.ticks_per_second)).astype(np.int64), pa.timestamp("s", self.zone))
        wall, period = pc.local_timestamp(utc).cast(pa.int64()).to_numpy(), max(1, round(3600 * hours))
        floored = pa.array(wall // period * period, pa.timestamp("s"))
        refresh = pc.assume_timezone(floored, self.zone, ambiguous="earliest", nonexistent="latest")
        return refresh.cast(pa.int64()).to_numpy() * int(self.ticks_per_second)
