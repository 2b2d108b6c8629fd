"""Sums of untruncated rows, within one block of columns.

These rows are thousands of times longer than those that the rankers' hash tables are made for. A block is narrow enough
for a dense tally instead, and its rows are in index order, so single entries are found by bisection.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from cape_spark.arrays import PAD, Ragged
from cape_spark.compiled import compiled


class ColumnBlock(NamedTuple):
    """Some rows' entries in the columns from `start` up to `stop`. A history's items are numbers of these rows."""

    offsets: np.ndarray
    columns: np.ndarray
    """Less `start`, and ascending in each row."""
    counts: np.ndarray
    start: int
    stop: int


@compiled
def sums_in_block(block: ColumnBlock, history: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The sum over each request's history for each of its `items`; 0 for those outside the block."""
    offsets, columns, counts, start, stop = block
    sums = np.zeros(items.shape, np.int64)
    for request in range(len(items)):
        for row in history[request]:
            if 0 <= row < len(offsets) - 1:
                held = columns[offsets[row] : offsets[row + 1]]
                for place, item in enumerate(items[request]):
                    if start <= item < stop:
                        found = np.searchsorted(held, item - start)
                        if found < len(held) and held[found] == item - start:
                            sums[request, place] += counts[offsets[row] + found]
    return sums


@compiled
def best_in_block(
    block: ColumnBlock, history: np.ndarray, count: int, beam: np.ndarray, seen: Ragged, recommendable: np.ndarray
) -> np.ndarray:
    """What `largest_sums` would add to each beam if the block were the whole table."""
    offsets, columns, counts, start, stop = block
    tally = np.zeros(stop - start, np.uint32)
    best = np.full((len(history), count), PAD, np.int32)
    keys = np.empty(count + 1, np.int64)  # a sum and an index in one number, in which more is better
    for request in range(len(history) if count else 0):
        rows = history[request][(history[request] >= 0) & (history[request] < len(offsets) - 1)]
        for row in rows:
            for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
                tally[uint64(columns[entry])] += counts[entry]
        for item in np.append(beam[request], seen.values[seen.offsets[request] : seen.offsets[request + 1]]):
            if start <= item < stop:
                tally[item - start] = 0

        keys[:] = weakest = 0
        # Long rows hold the largest sums, and once those are known almost nothing passes the test.
        for row in rows[np.argsort(offsets[rows] - offsets[rows + 1])]:
            for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
                column = columns[entry]
                key = (np.int64(tally[uint64(column)]) << 31) - column
                tally[uint64(column)] = 0
                if key > weakest and recommendable[start + column]:
                    place = count
                    while place and key > keys[place - 1]:
                        keys[place] = keys[place - 1]
                        place -= 1
                    keys[place] = key
                    weakest = keys[count - 1]
        for place in range(count):
            if keys[place]:
                best[request, place] = start + (-keys[place] & (2**31 - 1))
    return best
