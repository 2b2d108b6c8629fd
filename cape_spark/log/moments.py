"""Times on the log's own scale, to and from dates."""

from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from cape_spark.settings.section import Moment

UNITS = ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3))  # from this size on, an epoch number has so many ticks a second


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
