"""Counts co-occurrence one row at a time and keeps each row's top N, without ever making the pairs.

A row's distinct columns are listed in index order, as the cut needs. A short row's are simply sorted. A long row's are
marked in a three-level bitmap, and only those that come again reach the dense tally, which is too large for the
processor's caches.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, uint64
from numba.cpython.unsafe.numbers import trailing_zeros

from cape_spark.arrays import PAD
from cape_spark.compiled import compiled
from cape_spark.intrinsics import LANES, count_smaller, prefetch
from cape_spark.ranking.tables import Table
from cape_spark.tables.top_n import empty_bins, empty_table, keep_best, trimmed

SKIP_BIT = 16

_SPANS_AHEAD, _COLUMNS_PER_LINE = 12, 16
_SHORT_ROW = 384  # pairs, up to which comparing each with all others is the faster way
_WAITING = 4096  # columns that are tallied together


class Spans(NamedTuple):
    """What to count. Each span `offsets[r]:offsets[r + 1]` adds 1 to row r for every column in it.

    Span s is `columns[starts[s]:starts[s] + lengths[s]]`: a user's distinct items for U, and the events within the
    window of one event for W.
    """

    offsets: np.ndarray  # int64 [rows + 1]
    starts: np.ndarray  # int64
    lengths: np.ndarray  # int32
    columns: np.ndarray  # int32 item indexes
    weights: np.ndarray = np.empty(0, np.int32)
    """For a directed table, what a span adds by distance from 1, in place of 1.

    `lengths` then also holds, from `SKIP_BIT` on, how many nearer events a span leaves out, and `columns` holds `PAD`
    for the events that are on no column.
    """


class _Scratch(NamedTuple):
    tally: np.ndarray
    fine: np.ndarray  # a bit for each column
    middle: np.ndarray  # a bit for each word of `fine`
    coarse: np.ndarray  # a bit for each word of `middle`
    coarse_words: np.ndarray
    touched: np.ndarray
    counts: np.ndarray
    spare: np.ndarray
    waiting: np.ndarray
    bins: np.ndarray


def count_rows(spans: Spans, first_row: int, column_count: int, top_n: int) -> Table:
    """The rows of the items `first_row`, `first_row + 1` and so on, each without its diagonal and cut to `top_n`."""
    capacity, longest = _bound_rows(spans, column_count, top_n)
    table = empty_table(len(spans.offsets) - 1, capacity)
    fine, middle, coarse = (np.zeros((column_count >> shift) + 1, np.uint64) for shift in (6, 12, 18))
    touched, counts, spare = np.empty((3, max(longest, _SHORT_ROW) + LANES), np.int32)
    tally, waiting = np.zeros(column_count, np.int32), np.empty(_WAITING, np.int32)
    every_word = np.arange(len(coarse), dtype=np.int32)
    scratch = _Scratch(tally, fine, middle, coarse, every_word, touched, counts, spare, waiting, empty_bins())
    _count(spans, first_row, top_n, scratch, table)
    return trimmed(table)


@compiled
def _bound_rows(spans: Spans, column_count: int, top_n: int) -> tuple[int, int]:
    """The most entries that all rows can keep, and the most that one row can touch."""
    capacity = longest = 0
    for row in range(len(spans.offsets) - 1):
        pairs = 0
        for span in range(spans.offsets[row], spans.offsets[row + 1]):
            pairs += spans.lengths[span] % (1 << SKIP_BIT) if len(spans.weights) else spans.lengths[span]
        capacity += min(pairs, column_count, top_n)
        longest = max(longest, min(pairs, column_count))
    return capacity, longest


@compiled(_nrt=False)  # counting references would cost more than a short row does
def _count(spans: Spans, first_row: int, top_n: int, scratch: _Scratch, table: Table) -> None:
    offsets, touched, counts = spans.offsets, scratch.touched, scratch.counts
    for row in range(len(offsets) - 1):
        # Unsigned positions spare numba's check for negative ones, here and below.
        first, end, diagonal = uint64(offsets[row]), uint64(offsets[row + 1]), first_row + row
        if first == end:
            table.offsets[row + 1] = table.offsets[row]
            continue
        unlisted = pairs = 0
        for span in range(first, end):
            pairs += spans.lengths[span]
        if len(spans.weights):
            size = _tally_directed(spans, first, end, diagonal, scratch)
        elif pairs <= _SHORT_ROW:
            size = _tally_short(spans, first, end, diagonal, scratch)
        else:
            size, unlisted = _tally_long(spans, first, end, diagonal, scratch, top_n)
        keep_best(touched[:size], counts[:size], top_n, scratch.spare, scratch.bins, table, row)
        table.total[row] += unlisted


@compiled(_nrt=False)
def _tally_short(spans: Spans, first: int, end: int, diagonal: int, scratch: _Scratch) -> np.int64:
    """Lists the row's entries in `touched` and `counts`, and returns how many they are."""
    touched, counts, ranks, found = scratch.touched, scratch.counts, scratch.spare, scratch.waiting
    pairs = size = uint64(0)
    for span in range(first, end):
        start = _start_of(spans, span)
        for step in range(uint64(spans.lengths[span])):
            found[pairs + step] = spans.columns[start + step]
        pairs += uint64(spans.lengths[span])
    for lane in range(0, np.int64(pairs), LANES):
        count_smaller(found, np.int64(pairs), lane, ranks)
    counts[:pairs] = 0
    for pair in range(pairs):  # equal columns have one rank, and leave a gap after it
        touched[uint64(ranks[pair])] = found[pair]
        counts[uint64(ranks[pair])] += 1
    for rank in range(pairs):
        column, count = touched[rank], counts[rank]
        touched[size], counts[size] = column, count
        size += uint64((count > 0) & (column != diagonal))
    return np.int64(size)


@compiled(_nrt=False)
def _tally_long(
    spans: Spans, first: int, end: int, diagonal: int, scratch: _Scratch, top_n: int
) -> tuple[np.int64, int]:
    """Lists the entries above 1, and then enough of the others to decide the cut. Also returns how many it left out."""
    tally, fine, middle, coarse, coarse_words, touched, counts, words, waiting, _ = scratch
    waiters = repeated = uint64(0)
    singles = 0
    for span in range(first, end):
        start, left = _start_of(spans, span), uint64(spans.lengths[span])
        while left:
            taken = min(left, uint64(_WAITING) - waiters)
            for step in range(taken):
                waiting[waiters + step] = spans.columns[start + step]
            start, left, waiters = start + taken, left - taken, waiters + taken
            if waiters == _WAITING:
                repeated, others = _add_up(waiting, diagonal, scratch, repeated)
                singles, waiters = singles + others, uint64(0)
    repeated, others = _add_up(waiting[:waiters], diagonal, scratch, repeated)
    singles += others
    for column in touched[:repeated]:
        _unmark(fine, uint64(column))
        singles -= tally[uint64(column)] + 1
    if diagonal < len(tally):
        _unmark(fine, uint64(diagonal))

    listed = repeated
    for place in range(_list_marks(coarse, coarse_words, len(coarse), counts)):
        held = _list_marks(middle, counts[place:], 1, words)
        if np.int64(listed - repeated) <= top_n:
            listed += _list_marks(fine, words, held, touched[listed:])
        for word in words[:held]:
            fine[uint64(word)] = 0
    _list_tallied(scratch, repeated, 1)
    counts[repeated:listed] = 1
    return np.int64(listed), singles - np.int64(listed - repeated)


@compiled(_nrt=False)
def _tally_directed(spans: Spans, first: int, end: int, diagonal: int, scratch: _Scratch) -> np.int64:
    size = uint64(0)
    for span in range(first, end):
        start = _start_of(spans, span)
        skipped, length = divmod(spans.lengths[span], 1 << SKIP_BIT)
        for step in range(uint64(length)):
            column = spans.columns[start + step]
            if column != PAD and column != diagonal:
                scratch.touched[size] = column
                size += uint64(scratch.tally[uint64(column)] == 0)
                scratch.tally[uint64(column)] += spans.weights[uint64(skipped) + step]
    _list_tallied(scratch, size, 0)
    return np.int64(size)


@njit(inline="always")
def _start_of(spans: Spans, span: int) -> int:
    """Also starts loading a later span, as they lie at random places."""
    later = min(span + uint64(_SPANS_AHEAD), uint64(len(spans.starts) - 1))
    prefetch(spans.columns, spans.starts[later])
    prefetch(spans.columns, spans.starts[later] + min(spans.lengths[later], _COLUMNS_PER_LINE))
    return uint64(spans.starts[span])


@compiled(_nrt=False)
def _add_up(columns: np.ndarray, diagonal: int, scratch: _Scratch, size: int) -> tuple[int, int]:
    """Marks the columns, and tallies those that were marked before, which join the `size` in `touched` if they are new.

    Returns that new size, and how many columns are off the diagonal. The passes are apart so that no write's address
    waits for a slow read, which would hold up all later reads.
    """
    tally, fine, middle, coarse, _, touched, _, _, _, _ = scratch
    others, again = 0, uint64(0)
    for place in range(uint64(len(columns))):
        bit = uint64(columns[place])
        is_new = ~fine[bit >> uint64(6)] >> (bit & uint64(63)) & uint64(1)
        _mark(fine, bit)
        _mark(middle, bit >> uint64(6))
        _mark(coarse, bit >> uint64(12))
        others += bit != uint64(diagonal)
        columns[place] = bit | (is_new | uint64(bit == uint64(diagonal))) << uint64(31)
    for column in columns:
        columns[again] = column
        again += uint64(column >= 0)
    for column in columns[:again]:
        prefetch(tally, column)
    for column in columns[:again]:
        touched[size] = column
        size += uint64(tally[uint64(column)] == 0)
        tally[uint64(column)] += 1
    return size, others


@compiled(_nrt=False)
def _list_tallied(scratch: _Scratch, size: int, uncounted: int) -> None:
    """Puts the first `size` of `touched` in order, and moves their tallies, plus `uncounted`, to `counts`."""
    tally, fine, middle, coarse, coarse_words, touched, counts, spare, _, _ = scratch
    for column in touched[:size]:
        _mark(fine, uint64(column))
        _mark(middle, uint64(column) >> uint64(6))
        _mark(coarse, uint64(column) >> uint64(12))
    words = _list_marks(coarse, coarse_words, len(coarse), counts)
    words = _list_marks(middle, counts, words, spare)
    for place in range(_list_marks(fine, spare, words, counts)):
        column = uint64(counts[place])
        touched[place], counts[place], tally[column] = column, tally[column] + uncounted, 0


@njit(inline="always")
def _mark(bitmap: np.ndarray, bit: int) -> None:
    bitmap[bit >> uint64(6)] |= uint64(1) << (bit & uint64(63))


@njit(inline="always")
def _unmark(bitmap: np.ndarray, bit: int) -> None:
    bitmap[bit >> uint64(6)] &= ~(uint64(1) << (bit & uint64(63)))


@njit(inline="always")
def _list_marks(bitmap: np.ndarray, words: np.ndarray, word_count: int, marks: np.ndarray) -> int:
    """Lists the set bits of these words in order, and clears them."""
    size = uint64(0)
    for place in range(uint64(word_count)):
        word = uint64(words[place])
        bits = bitmap[word]
        bitmap[word] = 0
        while True:
            # Most words hold one or two bits, and taking two without a branch avoids most mispredictions.
            for _ in range(2):
                marks[size] = (word << uint64(6)) + trailing_zeros(bits)
                size += uint64(bits != 0)
                bits &= bits - uint64(1)
            if bits == 0:
                break
    return size
