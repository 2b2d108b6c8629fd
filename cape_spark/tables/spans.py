"""Turns one shard's sequences into the spans that the kernel counts. The tables differ only in their spans."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import uint64

from cape_spark.arrays import PAD, Ragged
from cape_spark.compiled import compiled
from cape_spark.log.ids import encode
from cape_spark.ranking.tables import ADJACENT, BACKWARD, DIRECTED, USER
from cape_spark.sorting import first_in_row, order_within
from cape_spark.tables.kernel import SKIP_BIT, Spans


class Selection(NamedTuple):
    """The indexes from `start` up to `stop`, or those of them that are in `only`."""

    start: int
    stop: int
    only: np.ndarray | None = None

    def holds(self, indexes: np.ndarray) -> np.ndarray:
        in_range = (indexes >= self.start) & (indexes < self.stop)
        return in_range if self.only is None else in_range & np.isin(indexes, self.only)


class Product(NamedTuple):
    """Some rows and columns of a table."""

    table: str
    rows: Selection
    columns: Selection


class Packed(NamedTuple):
    """One shard's share of a product."""

    records: np.ndarray
    """int32 [spans, 3], ordered by row: the row, and the span's start and length in `columns`."""
    columns: np.ndarray


class Sequences:
    """One shard's training events, less those of users with too many distinct items."""

    def __init__(
        self,
        events: Ragged,
        times: np.ndarray,
        visits: np.ndarray,
        indexes: np.ndarray,
        window: int,
        max_user_items: int,
    ) -> None:
        """`events` holds each user's items as places in `indexes`, and `times` and `visits` are in step or empty."""
        # Renumbered in index order, the shard's items sort by row in an array no larger than the shard.
        in_order, places = encode(pa.array(indexes))
        events = Ragged(events.offsets, places.take(events.values))
        self._indexes, self._window = in_order.to_numpy(), window

        baskets = events.where(first_in_row(events, len(indexes)))
        self.bots = np.flatnonzero(baskets.lengths > max_user_items)
        self.bot_events = int(events.lengths[self.bots].sum())
        if len(self.bots):
            is_person = baskets.lengths <= max_user_items
            times, visits = (part[is_person[events.owners]] if len(part) else part for part in (times, visits))
            baskets, events = baskets.take(np.flatnonzero(is_person)), events.take(np.flatnonzero(is_person))
        self._baskets = baskets
        self._sequences, self._times = events, times
        if len(visits):
            order = order_within(events.offsets, visits)
            boundaries = np.union1d(events.offsets, np.flatnonzero(np.diff(visits[order])) + 1)
            self._sequences, self._times = (
                Ragged(boundaries, events.values[order]),
                times[order] if len(times) else times,
            )

    def pack(self, product: Product) -> Packed:
        kinds = product.rows.holds(self._indexes) * _ROW + product.columns.holds(self._indexes) * _COLUMN
        kinds, runs, times = kinds.astype(np.uint8), self._sequences, self._times
        if product.table == BACKWARD:
            runs, times = Ragged(len(times) - runs.offsets[::-1], runs.values[::-1].copy()), times[::-1].copy()
        if product.table in DIRECTED:
            return Packed(*_pack_forward(runs, times, self._window, self._indexes, kinds))
        runs, reach = (self._baskets, 2**31) if product.table == USER else (runs, self._window)
        return Packed(*_pack(runs, reach, self._indexes, kinds))

    def spans(self, product: Product) -> Spans:
        """The product within this shard alone."""
        records, columns = self.pack(product)
        spans = gather([(0, records)], columns, product.rows.start, product.rows.stop)
        return weighted(spans, product.table, self._window)


def weighted(spans: Spans, table: str, window: int) -> Spans:
    if table not in DIRECTED:
        return spans
    return spans._replace(weights=np.rint(ADJACENT / np.sqrt(np.arange(1, window + 1))).astype(np.int32))


def gather(parts: list[tuple[int, np.ndarray]], columns: np.ndarray, start: int, stop: int) -> Spans:
    """The spans of rows `start` up to `stop`. A part is where a shard's columns begin, and its records of them."""
    offsets = np.zeros(stop - start + 2, np.int64)
    for _, records in parts:
        _count_records(records, start, offsets)
    np.cumsum(offsets, out=offsets)
    starts, lengths = np.empty(offsets[-1], np.int64), np.empty(offsets[-1], np.int32)
    for base, records in parts:
        _place_records(records, base, start, offsets, starts, lengths)
    return Spans(offsets[:-1], starts, lengths, columns)


_ROW, _COLUMN = 1, 2


@compiled
def _pack(runs: Ragged, reach: int, indexes: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A span for each event on a row: the events on columns within `reach` of it in its run, if there are others."""
    offsets, items = runs
    columns = np.empty(len(items) + 1, np.int32)
    columns_before = np.zeros(len(items) + 1, np.int32)
    size = uint64(0)
    for event in range(uint64(len(items))):
        item = uint64(items[event])
        columns[size] = indexes[item]
        size += uint64(kinds[item] >= _COLUMN)
        columns_before[event + uint64(1)] = size

    spans = np.empty((len(items) + 1, 3), np.int32)
    next_record = np.zeros(len(indexes) + 1, np.int32)
    count = uint64(0)
    for run in range(len(offsets) - 1):
        first, end = offsets[run], offsets[run + 1]
        for event in range(first, end):
            item = uint64(items[uint64(event)])
            start = columns_before[uint64(max(first, event - reach))]
            length = columns_before[uint64(min(end, event + reach + 1))] - start
            spans[count, 0], spans[count, 1], spans[count, 2] = item, start, length
            is_needed = kinds[item] & _ROW & (length > (kinds[item] >= _COLUMN))
            next_record[item + uint64(1)] += is_needed
            count += uint64(is_needed)
    return _by_row(spans[: np.int64(count)], next_record, indexes), columns[: np.int64(size)]


@compiled
def _pack_forward(
    runs: Ragged, times: np.ndarray, reach: int, indexes: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A span for each event on a row: those within `reach` after it, less those that are simultaneous with it."""
    offsets, items = runs
    columns = np.where(kinds[items] >= _COLUMN, indexes[items], PAD).astype(np.int32)
    spans, sizes, count = np.empty((len(items), 3), np.int32), np.zeros(len(indexes) + 1, np.int32), 0
    for run in range(len(offsets) - 1):
        later = offsets[run]
        for event in range(offsets[run], offsets[run + 1]):
            while later < offsets[run + 1] and times[later] == times[event]:
                later += 1
            length = min(offsets[run + 1], event + reach + 1) - later
            if kinds[items[event]] & _ROW and length > 0:
                spans[count, 0], spans[count, 1] = items[event], later
                spans[count, 2] = (later - event - 1) << SKIP_BIT | length
                sizes[items[event] + 1] += 1
                count += 1
    return _by_row(spans[:count], sizes, indexes), columns


@compiled
def _by_row(spans: np.ndarray, sizes: np.ndarray, indexes: np.ndarray) -> np.ndarray:
    """A counting sort, where `sizes[item + 1]` counts the item's spans."""
    next_record, records = np.cumsum(sizes).astype(np.int32), np.empty_like(spans)
    for span in range(uint64(len(spans))):
        item = uint64(spans[span, 0])
        record = uint64(next_record[item])
        records[record, 0], records[record, 1], records[record, 2] = indexes[item], spans[span, 1], spans[span, 2]
        next_record[item] += 1
    return records


@compiled
def _count_records(records: np.ndarray, start: int, offsets: np.ndarray) -> None:
    for record in range(uint64(len(records))):
        offsets[uint64(records[record, 0] - start + 2)] += 1


@compiled
def _place_records(
    records: np.ndarray, base: int, start: int, offsets: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> None:
    for record in range(uint64(len(records))):
        row = uint64(records[record, 0] - start + 1)
        span = uint64(offsets[row])
        starts[span], lengths[span] = base + records[record, 1], records[record, 2]
        offsets[row] += 1
