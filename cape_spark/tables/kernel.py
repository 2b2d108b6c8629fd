"""Counts co-occurrence one row at a time and keeps each row's top N, without ever making the pairs.

A row's spans are added into a dense tally. A three-level bitmap of the touched columns then lists them in index order,
so one stable counting sort by count gives the order that the method asks for: by count, then by index.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types, uint64
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from cape_spark.arrays import PAD
from cape_spark.compiled import compiled
from cape_spark.ranking.tables import Table

UNCUT = 2**31 - 1
"""A `top_n` that keeps every neighbour."""

SKIP_BIT = 16

_SMALL_COUNTS = 255  # larger counts share the counting sort's last bin, and are then sorted by comparison
_SPANS_AHEAD = 12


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
    bins: np.ndarray


def count_rows(spans: Spans, first_row: int, column_count: int, top_n: int) -> Table:
    """The rows of the items `first_row`, `first_row + 1` and so on, each without its diagonal and cut to `top_n`."""
    capacity, longest = _bound_rows(spans, column_count, top_n)
    table = _empty_table(len(spans.offsets) - 1, capacity)
    fine, middle, coarse = (np.zeros((column_count >> shift) + 1, np.uint64) for shift in (6, 12, 18))
    touched, counts, spare = np.empty((3, longest + 4), np.int32)
    every_word = np.arange(len(coarse), dtype=np.int32)
    scratch = _Scratch(
        np.zeros(column_count, np.int32), fine, middle, coarse, every_word, touched, counts, spare, _empty_bins()
    )
    _count(spans, first_row, top_n, scratch, table)
    return _trimmed(table)


def cut_rows(offsets: np.ndarray, neighbors: np.ndarray, counts: np.ndarray, top_n: int) -> Table:
    """Cuts sparse rows, whose neighbours are in index order, to `top_n`."""
    table = _empty_table(len(offsets) - 1, int(np.minimum(np.diff(offsets), top_n).sum()))
    _cut(offsets.astype(np.int64), neighbors.astype(np.int32), counts.astype(np.int32), top_n, _empty_bins(), table)
    return _trimmed(table)


def _empty_table(rows: int, capacity: int) -> Table:
    neighbors, counts = np.empty((2, capacity + 1), np.int32)
    return Table(np.zeros(rows + 1, np.int64), neighbors, counts, np.zeros(rows, np.int32), np.zeros(rows, np.int64))


def _empty_bins() -> np.ndarray:
    return np.zeros(_SMALL_COUNTS + 1, np.int64)


def _trimmed(table: Table) -> Table:
    entries = table.offsets[-1]
    return table._replace(neighbors=table.neighbors[:entries], counts=table.counts[:entries])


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
    offsets, starts, lengths, columns, weights = spans
    is_directed = len(weights) > 0
    tally, fine, middle, coarse, coarse_words, touched, counts, spare, bins = scratch
    for row in range(len(offsets) - 1):
        if offsets[row] == offsets[row + 1]:
            table.offsets[row + 1] = table.offsets[row]
            continue
        words = uint64(0)
        # Unsigned positions spare numba's check for negative ones, here and below.
        for span in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            _prefetch(columns, starts[min(span + uint64(_SPANS_AHEAD), uint64(len(starts) - 1))])
            first = uint64(starts[span])
            skipped, length = divmod(lengths[span], 1 << SKIP_BIT) if is_directed else (0, np.int64(lengths[span]))
            for step in range(uint64(length)):
                if is_directed and columns[first + step] == PAD:
                    continue
                column = uint64(columns[first + step])
                tally[column] += weights[uint64(skipped) + step] if is_directed else 1
                spare[words] = column >> uint64(6)
                words += uint64(fine[column >> uint64(6)] == 0)
                _mark(fine, column)
        for place in range(words):
            _mark(middle, uint64(spare[place]))
            _mark(coarse, uint64(spare[place]) >> uint64(6))
        size = _list_marks(coarse, coarse_words, len(coarse), touched)
        size = _list_marks(middle, touched, size, spare)
        diagonal = uint64(first_row + row)
        if diagonal < len(tally):
            tally[diagonal] = 0
            fine[diagonal >> uint64(6)] &= ~(uint64(1) << (diagonal & uint64(63)))
        size = _list_marks(fine, spare, size, touched)
        for place in range(uint64(size)):
            column = uint64(touched[place])
            counts[place] = tally[column]
            tally[column] = 0
        _keep_best(touched[:size], counts[:size], top_n, spare, bins, table, row)


@compiled
def _cut(
    offsets: np.ndarray, neighbors: np.ndarray, counts: np.ndarray, top_n: int, bins: np.ndarray, table: Table
) -> None:
    spare = np.empty(len(counts) + 1, np.int32)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        _keep_best(neighbors[start:stop], counts[start:stop], top_n, spare, bins, table, row)


@njit(inline="always")
def _mark(bitmap: np.ndarray, bit: int) -> None:
    bitmap[bit >> uint64(6)] |= uint64(1) << (bit & uint64(63))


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


@njit(inline="always")
def _keep_best(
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


@intrinsic
def _prefetch(_: Any, array: Any, position: Any) -> tuple[Any, Any]:
    """Starts loading `array[position]`: spans lie at random places, and waiting for each would dominate."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        word = ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        read, keep_close, is_data = word(0), word(3), word(1)
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=prototype), [address, read, keep_close, is_data]
        )

    return types.void(array, position), generate
