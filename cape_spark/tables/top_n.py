"""Cuts rows to their top N.

A row's entries come in index order, so one stable counting sort by count gives the order that the method asks for: by
count, then by index.
"""

import numpy as np
from numba import njit, uint64

from cape_spark.compiled import compiled
from cape_spark.ranking.tables import Table

UNCUT = 2**31 - 1
"""A `top_n` that keeps every neighbour."""

_SMALL_COUNTS = 255  # larger counts share the counting sort's last bin, and are then sorted by comparison


def cut_rows(offsets: np.ndarray, neighbors: np.ndarray, counts: np.ndarray, top_n: int) -> Table:
    """Cuts sparse rows, whose neighbours are in index order, to `top_n`."""
    table = empty_table(len(offsets) - 1, int(np.minimum(np.diff(offsets), top_n).sum()))
    _cut(offsets.astype(np.int64), neighbors.astype(np.int32), counts.astype(np.int32), top_n, empty_bins(), table)
    return trimmed(table)


def empty_table(rows: int, capacity: int) -> Table:
    neighbors, counts = np.empty((2, capacity + 1), np.int32)
    return Table(np.zeros(rows + 1, np.int64), neighbors, counts, np.zeros(rows, np.int32), np.zeros(rows, np.int64))


def empty_bins() -> np.ndarray:
    return np.zeros(_SMALL_COUNTS + 1, np.int64)


def trimmed(table: Table) -> Table:
    entries = table.offsets[-1]
    return table._replace(neighbors=table.neighbors[:entries], counts=table.counts[:entries])


@compiled
def _cut(
    offsets: np.ndarray, neighbors: np.ndarray, counts: np.ndarray, top_n: int, bins: np.ndarray, table: Table
) -> None:
    spare = np.empty(len(counts) + 1, np.int32)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        keep_best(neighbors[start:stop], counts[start:stop], top_n, spare, bins, table, row)


@njit(inline="always")
def keep_best(
    neighbors: np.ndarray, counts: np.ndarray, top_n: int, spare: np.ndarray, bins: np.ndarray, table: Table, row: int
) -> None:
    """Writes the `top_n` best of a row's entries, which are in index order and are overwritten. `bins` stays zero."""
    # Most counts are 1 and need no sorting. The others move to the front.
    total = largest = 0
    singles = multiples = uint64(0)
    for place in range(uint64(len(counts))):
        neighbor, count = neighbors[place], counts[place]
        total, largest = total + count, max(largest, count)
        spare[singles], neighbors[multiples], counts[multiples] = neighbor, neighbor, count
        singles += uint64(count == 1)
        multiples += uint64(count > 1)
    for place in range(multiples):
        bins[uint64(min(counts[place], _SMALL_COUNTS))] += 1

    first = table.offsets[row]
    end = first + min(len(counts), top_n)
    large, next_place, dropped = bins[_SMALL_COUNTS], first, int(len(counts) > top_n)
    for count in range(min(largest, _SMALL_COUNTS), 1, -1):
        size = bins[count]
        bins[count] = next_place
        if next_place <= end < next_place + size:
            dropped = count
        next_place += size
    kept_neighbors, kept_counts = table.neighbors, table.counts
    for place in range(multiples):
        # Entries past the cut all land on one spare place, which the next row overwrites.
        count = uint64(min(counts[place], _SMALL_COUNTS))
        target = uint64(min(bins[count], end))
        bins[count] += 1
        kept_neighbors[target], kept_counts[target] = neighbors[place], counts[place]
    bins[: min(largest, _SMALL_COUNTS) + 1] = 0
    for place in range(uint64(max(0, end - next_place))):
        kept_neighbors[uint64(next_place) + place] = spare[place]
    kept_counts[next_place:end] = 1

    if large:
        dropped = _sort_large(neighbors[:multiples], counts[:multiples], top_n, table, first) or dropped
    table.offsets[row + 1] = end
    table.largest_dropped[row] = dropped
    table.total[row] = total


@compiled(_nrt=True)
def _sort_large(neighbors: np.ndarray, counts: np.ndarray, top_n: int, table: Table, first: int) -> int:
    """Puts the entries of the last bin in order, and returns the largest of them that was cut, or 0."""
    places = np.flatnonzero(counts >= _SMALL_COUNTS)
    places = places[np.argsort(-counts[places], kind="mergesort")]
    for rank, place in enumerate(places[:top_n]):
        table.neighbors[first + rank] = neighbors[place]
        table.counts[first + rank] = counts[place]
    return counts[places[top_n]] if len(places) > top_n else 0
