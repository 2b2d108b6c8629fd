"""Sums of a history's rows of a table: the kernels that every ranker is made of.

They work in a small hash table whose size follows the rows that one request reads, never the catalog. Sums are float64,
so whole counts stay exact.
"""

from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.compiled import compiled
from cape_spark.ranking.tables import Table

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Mix(NamedTuple):
    """For each request and item c, the sum of `weight × (table[row, c] − discount)` over the rows that hold c."""

    rows: np.ndarray  # int32 [requests, places], with PAD
    weights: np.ndarray  # float64, in step
    discount: float


def plain_mix(history: np.ndarray) -> Mix:
    return Mix(history, np.ones(history.shape), 0.0)


@compiled
def sums_at(table: Table, mix: Mix, items: np.ndarray) -> np.ndarray:
    """The sum for each of a request's `items`, as float64 in their shape; 0 at `PAD`."""
    # Most neighbours are not among the items, and a nearly empty hash table says so at the first probe.
    keys = np.full(_power_of_two(32 * items.shape[1]), PAD, np.int32)
    sums = np.zeros(len(keys))
    slots = np.empty(items.shape[1], np.uint64)
    result = np.zeros(items.shape)
    for request in range(len(items)):
        for place, item in enumerate(items[request]):
            slots[place] = _slot(keys, item)
            keys[slots[place]], sums[slots[place]] = item, 0.0
        for place, row in enumerate(mix.rows[request]):
            weight = mix.weights[request, place]
            for entry in range(*_span(table, row)):
                # Other items add to free slots, which nothing reads: that is cheaper than a branch.
                sums[_slot(keys, table.neighbors[entry])] += weight * (table.counts[entry] - mix.discount)
        for place, item in enumerate(items[request]):
            if item != PAD:
                result[request, place] = sums[slots[place]]
        for slot in slots:
            keys[slot] = PAD
    return result


@compiled
def copy_counts(table: Table, rows: np.ndarray, items: np.ndarray, counts: np.ndarray) -> None:
    """Puts the table's entries for each request's `rows` and distinct `items` into `counts[request, row, item]`."""
    keys = np.full(_power_of_two(32 * items.shape[1]), PAD, np.int32)
    places, slots = np.empty(len(keys), np.int32), np.empty(items.shape[1], np.uint64)
    for request in range(len(items)):
        sought = _insert(items[request], keys, places, slots)
        for number, row in enumerate(rows[request]):
            for entry in range(*_span(table, row)):
                slot = _slot(keys, table.neighbors[entry])
                if keys[slot] != PAD:
                    counts[request, number, places[slot]] = table.counts[entry]
        for slot in slots[:sought]:
            keys[slot] = PAD


@compiled
def strongest_rows(table: Table, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """For each of a request's `items`, the last of its `rows` with the largest count for it; `PAD` if none has any."""
    keys = np.full(_power_of_two(32 * items.shape[1]), PAD, np.int32)
    places, counts = np.empty(len(keys), np.int32), np.empty(items.shape[1], np.int32)
    slots, best = np.empty(items.shape[1], np.uint64), np.full(items.shape, PAD, np.int32)
    for request in range(len(items)):
        sought, counts[:] = _insert(items[request], keys, places, slots), 0
        for row in rows[request, : rows.shape[1] if sought else 0]:
            for entry in range(*_span(table, row)):
                slot = _slot(keys, table.neighbors[entry])
                if keys[slot] != PAD and table.counts[entry] >= counts[places[slot]]:
                    counts[places[slot]], best[request, places[slot]] = table.counts[entry], row
        for slot in slots[:sought]:
            keys[slot] = PAD
    return best


@compiled
def largest_sums(
    table: Table, mix: Mix, count: int, beam: np.ndarray, seen: Ragged, recommendable: np.ndarray
) -> np.ndarray:
    """The `count` items with the largest positive sums, then by index, as int32 [requests, count] padded with `PAD`.

    Items that are in a request's `beam`, or `seen`, or not `recommendable`, are passed over.
    """
    most = min(_most_entries(table, mix.rows), len(recommendable))
    keys = np.full(_power_of_two(8 * most), PAD, np.int32)
    sums = np.zeros(len(keys))
    slots, items, totals = np.empty(most + 1, np.uint64), np.empty(most, np.int32), np.empty(most)
    merits, lanes = np.empty(most, np.int64), np.empty(_power_of_two(2 * count), np.int64)
    best, best_totals = np.full((len(beam), count), PAD, np.int32), np.empty(count)
    for request in range(len(beam) if count else 0):
        used = np.uint64(0)
        for place, row in enumerate(mix.rows[request]):
            weight = mix.weights[request, place]
            for entry in range(*_span(table, row)):
                item, amount = table.neighbors[entry], weight * (table.counts[entry] - mix.discount)
                slots[used] = slot = _slot(keys, item)
                used += np.uint64(keys[slot] == PAD)
                keys[slot] = item
                sums[slot] += amount
        for item in beam[request]:
            sums[_slot(keys, item)] = 0.0
        for entry in range(seen.offsets[request], seen.offsets[request + 1]):
            sums[_slot(keys, seen.values[entry])] = 0.0

        for entry in range(used):
            slot = slots[entry]
            items[entry], totals[entry] = keys[slot], sums[slot] * recommendable[np.uint32(keys[slot])]
            keys[slot], sums[slot] = PAD, 0.0

        # Insertion is slow, so only the few items that reach a floor get there.
        floor, listed = _floor(totals[:used], items, count, merits, lanes), 0
        for entry in range(used):
            if merits[entry] >= floor and totals[entry] > 0:
                total, item, place = totals[entry], items[entry], listed
                while place and _precedes(total, item, best_totals[place - 1], best[request, place - 1]):
                    if place < count:
                        best_totals[place], best[request, place] = best_totals[place - 1], best[request, place - 1]
                    place -= 1
                if place < count:
                    best_totals[place], best[request, place] = total, item
                    listed = min(listed + 1, count)
    return best


@compiled
def _floor(totals: np.ndarray, items: np.ndarray, count: int, merits: np.ndarray, lanes: np.ndarray) -> int:
    """Gives each entry a merit that orders as its total and item do, and returns one that the best `count` reach.

    The merits are dealt into lanes, and the floor is the best of the `count`th best lane.
    """
    is_rounded = False
    for entry in range(len(totals)):
        rounded = np.float32(totals[entry])
        is_rounded |= rounded != totals[entry]
        merits[entry] = np.int64(np.float32(rounded).view(np.int32)) << 32 | (2**31 - 1 - items[entry])
    lanes[:] = 0
    for start in range(0, len(totals), len(lanes)):
        for lane in range(min(len(lanes), len(totals) - start)):
            lanes[lane] = max(lanes[lane], merits[np.uint64(start + lane)])
    for merit in lanes:
        ahead = 0
        for lane in range(len(lanes)):
            ahead += lanes[lane] > merit
        if ahead == count - 1:
            return merit >> 32 << 32 if is_rounded else merit  # rounding may have made unequal totals tie
    return 0


@compiled(inline="always")
def _insert(items: np.ndarray, keys: np.ndarray, places: np.ndarray, slots: np.ndarray) -> int:
    """Puts the items and their places in a hash table, lists the slots that they took, and returns how many."""
    size = 0
    for place, item in enumerate(items):
        if item != PAD:
            slots[size] = slot = _slot(keys, item)
            keys[slot], places[slot] = item, place
            size += 1
    return size


@compiled(inline="always")
def _slot(keys: np.ndarray, item: int) -> np.uint64:
    """Where the item is in a hash table, or else the free slot where it belongs."""
    mask = np.uint64(len(keys) - 1)
    slot = (np.uint64(item) * GOLDEN_RATIO >> np.uint64(32)) & mask
    # As one test. Two would branch on whether the slot is free, which the CPU cannot foresee.
    while np.uint64(keys[slot] - PAD) * np.uint64(keys[slot] - item):
        slot = (slot + np.uint64(1)) & mask
    return slot


@compiled(inline="always")
def _span(table: Table, row: int) -> tuple[np.uint64, np.uint64]:
    """A row's entries; unsigned, which spares the loops a test for negative subscripts."""
    if 0 <= row < len(table.offsets) - 1:
        return np.uint64(table.offsets[row]), np.uint64(table.offsets[row + 1])
    return np.uint64(0), np.uint64(0)


@compiled
def _most_entries(table: Table, history: np.ndarray) -> int:
    most = 0
    for rows in history:
        entries = 0
        for row in rows:
            start, stop = _span(table, row)
            entries += int(np.int64(stop - start))
        most = max(most, entries)
    return most


@compiled(inline="always")
def _precedes(total: float, item: int, other_total: float, other: int) -> bool:
    return (total > other_total) | ((total == other_total) & (item < other))


@compiled
def _power_of_two(at_least: int) -> int:
    size = 2
    while size < at_least:
        size *= 2
    return size
