"""Which events are for training, and which are held out as targets."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pyspark.sql import SparkSession

from cape_spark.errors import InputError
from cape_spark.log.events import Events
from cape_spark.log.ids import sample_draws
from cape_spark.log.moments import to_ticks
from cape_spark.log.pins import WITHOUT_TIMES
from cape_spark.log.shards import Role, Shard
from cape_spark.settings import Settings
from cape_spark.settings.log import LogFormat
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


def split_name(settings: Settings, log_format: LogFormat) -> SplitName:
    """`evaluate.split` or its default, if the log allows it."""
    defaults: dict[LogFormat, SplitName] = {"sequences": "last-two", "minionerec": "given"}
    name = settings.evaluate.split or defaults.get(log_format, "time")
    if name == "time" and log_format in WITHOUT_TIMES:
        raise InputError(f'evaluate.split = "time" needs times, and a {log_format} log has none.')
    if name == "given" and log_format != "minionerec":
        raise InputError('evaluate.split = "given" needs a minionerec folder with train, valid and test files.')
    if name != "time" and (settings.evaluate.validation_start, settings.evaluate.test_start) != (None, None):
        raise InputError('evaluate.validation_start and evaluate.test_start need evaluate.split = "time".')
    return name


def choose_split(spark: SparkSession, events: Events, settings: Settings, log_format: LogFormat) -> Split:
    name = split_name(settings, log_format)
    if name != "time":
        return Split(name)
    given = (settings.evaluate.validation_start, settings.evaluate.test_start)
    usual = _time_quantiles(spark, events) if None in given else (0, 0)
    validation_start, test_start = (
        default if moment is None else to_ticks(moment, events.counts.newest, settings.interactions.time_zone)
        for moment, default in zip(given, usual, strict=True)
    )
    if not events.counts.oldest < validation_start < test_start <= events.counts.newest:
        raise InputError(
            f"The log's times run from {events.counts.oldest} to {events.counts.newest}, so validation from "
            f"{validation_start} and test from {test_start} leave a part empty. Set evaluate.validation_start and "
            'evaluate.test_start, or evaluate.split = "last-two".'
        )
    return Split(name, validation_start, test_start)


def _time_quantiles(spark: SparkSession, events: Events) -> tuple[float, float]:
    """The 8:1:1 cut-offs: exact, or on a large log those of a fixed sample of users."""
    share = _TIME_SAMPLE / events.counts.events

    def sample(file: StorePath) -> np.ndarray:
        shard = Shard.read(file)
        return shard.times[shard.counted & np.repeat(sample_draws(shard.user_ids, 0) < share, np.diff(shard.offsets))]

    times = np.sort(np.concatenate(run_tasks(spark, "Choosing the cut-offs", sample, events.shards)))
    return times[len(times) * 8 // 10].item(), times[len(times) * 9 // 10].item()
