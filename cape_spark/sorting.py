"""Sorting and deduplication of keys that are small integers or already grouped, in linear time where possible."""

import numpy as np
from numba import uint64

from cape_spark.arrays import Ragged
from cape_spark.compiled import compiled


def group_by(keys: np.ndarray, key_count: int) -> Ragged:
    """Row k holds the positions of the keys equal to k, ascending."""
    return Ragged(*_counting_sort(keys, key_count))


@compiled
def _counting_sort(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.zeros(key_count + 2, np.int64)
    for key in keys:
        offsets[key + 2] += 1
    for key in range(key_count):
        offsets[key + 2] += offsets[key + 1]
    positions = np.empty(len(keys), np.int64)
    for position, key in enumerate(keys):
        positions[offsets[key + 1]] = position
        offsets[key + 1] += 1
    return offsets[:-1], positions


@compiled
def order_within(offsets: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The positions that sort each run `keys[offsets[i]:offsets[i + 1]]`, keeping ties in order."""
    positions = np.arange(len(keys))
    for run in range(len(offsets) - 1):
        start, stop = offsets[run], offsets[run + 1]
        for position in range(start + 1, stop):
            if keys[position] < keys[position - 1]:
                positions[start:stop] = start + np.argsort(keys[start:stop], kind="mergesort")
                break
    return positions


@compiled
def first_in_row(rows: Ragged, key_count: int) -> np.ndarray:
    """Marks each value that its row has not held before."""
    offsets, keys = rows
    last_row = np.full(key_count, -1, np.int32)
    is_first = np.empty(len(keys), np.bool_)
    for row in range(len(offsets) - 1):
        for position in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            is_first[position] = last_row[uint64(keys[position])] != row
            last_row[uint64(keys[position])] = row
    return is_first
