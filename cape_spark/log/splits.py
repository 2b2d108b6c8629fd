"""Which events are for training, which are held out as targets, and when a target's list would have been made."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pyspark.sql import SparkSession

from cape_spark.compiled import compiled
from cape_spark.errors import InputError
from cape_spark.log.events import Events
from cape_spark.log.ids import sample_draws
from cape_spark.log.moments import Clock, to_ticks
from cape_spark.log.pins import LogPin
from cape_spark.log.shards import Role, Shard
from cape_spark.settings import Settings
from cape_spark.settings.section import SplitName
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.paths import StorePath

_TIME_SAMPLE = 2_000_000


@dataclass(frozen=True)
class Split:
    name: SplitName | Literal["all"] = "all"
    """`all` holds nothing out."""
    validation_start: int | float | None = None
    """For `time`, on the log's own scale."""
    test_start: int | float | None = None
    clock: Clock = Clock()  # noqa: RUF009
    refresh_hours: float = 0
    """With 0, a list is made just before each target and what is simultaneous with it."""

    def events(self, shard: Shard, role: Role) -> np.ndarray:
        """Marks the shard's events that count and have this role."""
        if self.name == "time":
            roles = (shard.times >= self.validation_start).astype(np.int8) + (shard.times >= self.test_start)
        elif self.name == "last-two":
            so_far = np.cumsum(shard.counted)
            later = np.repeat(so_far[shard.offsets[1:] - 1], np.diff(shard.offsets)) - so_far
            roles = np.maximum(Role.TEST - later, Role.TRAIN)
        else:
            roles = shard.roles if self.name == "given" else np.zeros_like(shard.roles)
        return shard.counted & (roles == role.value)

    def request_positions(self, shard: Shard, events: np.ndarray) -> np.ndarray:
        """For each of these events, the first of its user's that the last refresh before it had not seen."""
        refreshed = self.clock.last_refresh(shard.times[events], self.refresh_hours)
        return _first_from(shard.times, shard.offsets[shard.users_at(events)], events, refreshed)

    def counted_for(self, role: Role) -> "Split":
        """The split whose training events the tables hold when this role's first target is asked for."""
        if self.name != "time":
            return self
        start = self.validation_start if role is Role.VALIDATION else self.test_start
        return replace(self, validation_start=self.clock.last_refresh(np.array([start]), self.refresh_hours).item())

    def describe(self) -> str:
        if self.validation_start is None or self.test_start is None:
            return self.name
        starts = (
            f"validation from {self.clock.show(self.validation_start)}, test from {self.clock.show(self.test_start)}"
        )
        return f"time: {starts}" + f", refreshed every {self.refresh_hours:g} hours" * bool(self.refresh_hours)


def split_name(settings: Settings, log: LogPin) -> SplitName:
    """`evaluate.split` or its default, if the log allows it."""
    is_given = log.format == "minionerec"
    name = settings.evaluate.split or ("given" if is_given else "time" if log.has_times else "last-two")
    if name == "time" and not log.has_times:
        raise InputError('evaluate.split = "time" needs times, and this log has none.')
    if name == "given" and not is_given:
        raise InputError('evaluate.split = "given" needs a minionerec folder with train, valid and test files.')
    if name != "time" and (settings.evaluate.validation_start, settings.evaluate.test_start) != (None, None):
        raise InputError('evaluate.validation_start and evaluate.test_start need evaluate.split = "time".')
    return name


def clock_of(events: Events, settings: Settings, log: LogPin) -> Clock:
    return Clock.of(events.counts.newest if log.has_times else 0, settings.interactions.time_zone)


def choose_split(spark: SparkSession, events: Events, settings: Settings, log: LogPin) -> Split:
    name, clock = split_name(settings, log), clock_of(events, settings, log)
    if name != "time":
        return Split(name, clock=clock)
    given = (settings.evaluate.validation_start, settings.evaluate.test_start)
    usual = _time_quantiles(spark, events) if None in given else (0, 0)
    validation_start, test_start = (
        default if moment is None else to_ticks(moment, events.counts.newest, clock.zone)
        for moment, default in zip(given, usual, strict=True)
    )
    oldest, newest = events.counts.oldest, events.counts.newest
    split = Split(name, validation_start, test_start, clock, settings.evaluate.refresh_hours * clock.has_dates)
    if not oldest < validation_start < test_start <= newest:
        raise InputError(
            f"The log's times run from {clock.show(oldest)} to {clock.show(newest)}, so validation from "
            f"{clock.show(validation_start)} and test from {clock.show(test_start)} leave a part empty. Set "
            'evaluate.validation_start and evaluate.test_start, or evaluate.split = "last-two".'
        )
    return split


def _time_quantiles(spark: SparkSession, events: Events) -> tuple[float, float]:
    """The 8:1:1 cut-offs: exact, or on a large log those of a fixed sample of users."""
    share = _TIME_SAMPLE / events.counts.events

    def sample(file: StorePath) -> np.ndarray:
        shard = Shard.read(file)
        return shard.times[shard.counted & np.repeat(sample_draws(shard.user_ids, 0) < share, np.diff(shard.offsets))]

    times = np.sort(np.concatenate(run_tasks(spark, "Choosing the cut-offs", sample, events.shards)))
    return times[len(times) * 8 // 10].item(), times[len(times) * 9 // 10].item()


@compiled
def _first_from(times: np.ndarray, starts: np.ndarray, stops: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """In each range of ascending times, the position of the first that is not before its moment."""
    positions = np.empty(len(starts), np.int64)
    for number, start in enumerate(starts):
        positions[number] = start + np.searchsorted(times[start : stops[number]], moments[number])
    return positions
