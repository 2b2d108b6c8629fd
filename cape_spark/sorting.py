"""Sorting and deduplication of keys that are small integers or already grouped, in linear time where possible."""

import numpy as np
from numba import uint64
from numba.cpython.unsafe.numbers import trailing_zeros

from cape_spark.arrays import Ragged
from cape_spark.compiled import compiled
from cape_spark.intrinsics import count_bits

_DENSE = 128  # possible numbers for each given one, up to which a bitmap of them is worth its memory


def group_by(keys: np.ndarray, key_count: int) -> Ragged:
    """Row k holds the positions of the keys equal to k, ascending."""
    return Ragged(*_counting_sort(keys, key_count))


def rank_dense(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct whole numbers in order, and each given one's int32 place among them. None if they lie far apart."""
    if not len(values) or (span := int(values.max()) - int(least := values.min())) > _DENSE * len(values):
        return None
    distances, places = _rank(np.subtract(values, least, dtype=np.int64, casting="unsafe"), span)
    return np.add(distances, least, dtype=values.dtype, casting="unsafe"), places


@compiled
def _rank(values: np.ndarray, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """With a bit for each number from 0, a number's place is the count of the bits before its own."""
    bitmap, one = np.zeros((largest >> 6) + 1, np.uint64), uint64(1)
    for value in values:
        bitmap[uint64(value >> 6)] |= one << uint64(value & 63)
    before, distinct, count = np.empty(len(bitmap), np.int32), np.empty(len(values), np.int64), 0
    for word, bits in enumerate(bitmap):
        before[word] = count
        while bits:
            distinct[count] = (word << 6) + np.int64(trailing_zeros(bits))
            bits, count = bits & (bits - one), count + 1
    places = np.empty(len(values), np.int32)
    for position, value in enumerate(values):
        word = uint64(value >> 6)
        places[position] = before[word] + count_bits(bitmap[word] & ((one << uint64(value & 63)) - one))
    return distinct[:count], places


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


@compiled(inline="always")
def is_among(value: int, ascending: np.ndarray) -> bool:
    place = np.searchsorted(ascending, value)
    return bool(place < len(ascending) and ascending[place] == value)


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
