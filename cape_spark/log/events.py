"""From the log's rows to shards of users: the one shuffle whose size is the log's."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cape_spark.errors import InputError
from cape_spark.log.direct import LeftToSpark, read_directly
from cape_spark.log.formats.bad_rows import explain_rows
from cape_spark.log.formats.rows import LogRows
from cape_spark.log.ids import hash_ids
from cape_spark.log.shards import Shard
from cape_spark.log.strays import Years
from cape_spark.settings.log import InteractionSettings
from cape_spark.sorting import group_by
from cape_spark.spark.tasks import Batches, Parcel, exchange, parcels, task_slots
from cape_spark.storage.paths import StorePath

_FEW_SHARDS = 8
_EVENTS_PER_SHARD = (250_000, 3_000_000)  # from what repays a task's start to what sorts in a few hundred MB
_ROWS_PER_SCATTER = 2_000_000


@dataclass(frozen=True)
class EventCounts:
    shards: list[int]
    """The numbers of the shards that hold users."""
    events: int
    users: int
    duplicate_rows: int
    bad_rows: int
    oldest: int | float
    newest: int | float


@dataclass(frozen=True)
class Events:
    folder: StorePath
    counts: EventCounts

    @property
    def shards(self) -> list[StorePath]:
        return [_shard_file(self.folder, number) for number in self.counts.shards]


class _ShardCounts(NamedTuple):
    number: int
    rows: int
    duplicate_rows: int
    events: int
    users: int
    times: list[int | float]  # the oldest and the newest, if any event counts


class _Sent(NamedTuple):
    """Of some rows on their way to the shards."""

    bad_rows: int
    years: Years | None
    kept: np.ndarray | None
    """The years whose rows were sent."""


def shard_events(
    log: LogRows, settings: InteractionSettings, folder: StorePath, events_per_task: int | None
) -> EventCounts:
    expected = log.frame.count() if log.expected_events is None else log.expected_events
    shard_count = _shard_count(expected, task_slots(log.frame.sparkSession), events_per_task)
    shards, sent = _shuffle(log, folder, shard_count, None)
    bad_rows, strays, problems = sum(part.bad_rows for part in sent), 0, []
    if counted := [(part.years, part.kept) for part in sent if part.years]:
        years = reduce(Years.merge, (own for own, _ in counted))
        usual = years.usual()
        # Each task judged by its own rows, which is seldom otherwise than by all.
        if any(own.counts[kept != usual].any() for own, kept in counted):
            shards, _ = _shuffle(log, folder, shard_count, usual)
        if strays := int(years.counts[~usual].sum()):
            problems.append(years.explain())
    all_rows = bad_rows + strays + sum(shard.rows for shard in shards)
    if bad_rows + strays > settings.max_bad_share * all_rows:
        if bad_rows:
            problems += map(str, explain_rows(log.bad_rows, settings)) if log.bad_rows else ["Some have no id."]
        raise InputError(
            f"{bad_rows + strays:,} of the log's {all_rows:,} rows cannot be read as events. {' '.join(problems)} "
            "To leave such rows out, raise interactions.max_bad_share."
        )
    if not (times := [time for shard in shards for time in shard.times]):
        cause = "No event passes interactions.filter" if settings.filter else "There are no events"
        raise InputError(f"{cause} in the log at {settings.path}.")
    return EventCounts(
        shards=[shard.number for shard in shards],
        events=sum(shard.events for shard in shards),
        users=sum(shard.users for shard in shards),
        duplicate_rows=sum(shard.duplicate_rows for shard in shards),
        bad_rows=bad_rows + strays,
        oldest=min(times),
        newest=max(times),
    )


def _shuffle(
    log: LogRows, folder: StorePath, shard_count: int, usual: np.ndarray | None
) -> tuple[list[_ShardCounts], list[_Sent]]:
    if direct := read_directly(log):
        with suppress(LeftToSpark):
            return _shuffle_rows(direct, folder, shard_count, usual)
    return _shuffle_rows(log, folder, shard_count, usual)


def _shuffle_rows(
    log: LogRows, folder: StorePath, shard_count: int, usual: np.ndarray | None
) -> tuple[list[_ShardCounts], list[_Sent]]:
    to_events, clock = log.to_events, log.clock

    def send(batches: Batches) -> Iterator[Parcel | _Sent]:
        for rows in _gather(to_events(batches)):
            good = rows.drop_null().combine_chunks()
            bad_rows, years, kept = len(rows) - len(good), None, None
            if clock and len(good):
                years, places = Years.of(good["time"].to_numpy(), clock)
                kept = years.usual() if usual is None else usual
                if years.counts[~kept].any():
                    good = good.filter(kept[places])
            yield _Sent(bad_rows, years, kept)
            if len(good):
                buckets = group_by((hash_ids(good["user"]) % np.uint64(shard_count)).astype(np.int32), shard_count)
                yield from parcels(good.take(buckets.values), buckets.offsets)

    def receive(number: int, rows: pa.Table) -> _ShardCounts:
        shard = Shard.of(rows)
        shard.write(_shard_file(folder, number))
        counted = shard.by_user(shard.times, shard.counted)
        times = [counted.values.min().item(), counted.values.max().item()] if len(counted.values) else []
        users = int(np.count_nonzero(counted.lengths))
        return _ShardCounts(number, len(rows), len(rows) - len(shard.items), len(counted.values), users, times)

    results = exchange("Reading the log", log.frame, send, shard_count, receive)
    return [one for one in results if isinstance(one, _ShardCounts)], [one for one in results if isinstance(one, _Sent)]


def _shard_file(folder: StorePath, number: int) -> StorePath:
    return folder / f"shard-{number:05}.arrow"


def _shard_count(events: int, slots: int, events_per_task: int | None) -> int:
    fewest, most = _EVENTS_PER_SHARD
    if events_per_task:
        # Every counting task gets a slice of every shard, so shards do not shrink as far as those tasks can.
        return max(1, min(-(-events // min(events_per_task, most)), max(events // fewest, _FEW_SHARDS)))
    return max(1, min(-(-events // fewest), -(-events // (most * slots)) * slots))


def _gather(batches: Batches) -> Iterator[pa.Table]:
    """Joins Spark's small batches, so that each bucket gets few large parcels."""
    held: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        if held and (rows >= _ROWS_PER_SCATTER or batch.schema != held[0].schema):
            yield pa.Table.from_batches(held)
            held, rows = [], 0
        held.append(batch)
        rows += len(batch)
    if held:
        yield pa.Table.from_batches(held)
