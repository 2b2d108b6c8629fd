"""The method's counting rules in the plainest Python, as the reference for tests and benchmarks."""

from collections import Counter, defaultdict
from fractions import Fraction
from itertools import combinations, permutations

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.log.histories import Requests
from cape_spark.ranking.tables import BACKWARD, FORWARD, HEAD, SEQUENCE, TAIL, USER, Table, Tables


def id_order(value):
    return (len(value), value) if isinstance(value, str) else value


def tie_order(user, item):
    """The key that orders a user's simultaneous events. Stored tables depend on it, so it never changes."""

    def finish(state):
        return (state ^ state >> 32) * 0xD6E8FEB86659FD93 % 2**64

    def text_hash(value, seed):
        state = 0xCBF29CE484222325 + seed * 0x9E3779B97F4A7C15
        for byte in str(value).encode():
            state = (state ^ byte) * 0x100000001B3 % 2**64
        return finish(state) ^ finish(state) >> 32

    return finish((text_hash(user, 2**40) ^ text_hash(item, 2**41)) * 0x9E3779B97F4A7C15 % 2**64) >> 32


def order_items(sequences):
    """Item ids by index."""
    events = Counter(item for sequence in sequences for item in sequence)
    return sorted(events, key=lambda item: (-events[item], id_order(item)))


def head_size(item_count, tail_share=0.8):
    return int(item_count * (1 - Fraction(str(tail_share))))


def count_users(sequences):
    rows = defaultdict(Counter)
    for sequence in sequences:
        for row, column in permutations(set(sequence), 2):
            rows[row][column] += 1
    return rows


def count_windows(sequences, window=10):
    rows = defaultdict(Counter)
    for sequence in sequences:
        for place, first in enumerate(sequence):
            for second in sequence[place + 1 : place + 1 + window]:
                if first != second:
                    rows[first][second] += 1
                    rows[second][first] += 1
    return rows


def count_forward(sequences, times, window=10):
    rows = defaultdict(Counter)
    for sequence, moments in zip(sequences, times, strict=True):
        for first, second in combinations(range(len(sequence)), 2):
            if second - first <= window and moments[first] < moments[second] and sequence[first] != sequence[second]:
                rows[sequence[first]][sequence[second]] += round(16 / (second - first) ** 0.5)
    return rows


def transposed(rows):
    columns = defaultdict(Counter)
    for row, counts in rows.items():
        for column, count in counts.items():
            columns[column][row] = count
    return columns


def truncate(rows, item_count, columns, top_n):
    """Rows of counts by index, cut to the `top_n` best of `columns`."""
    whole = [
        sorted(((column, count) for column, count in rows[row].items() if column in columns), key=lambda e: (-e[1], e))
        for row in range(item_count)
    ]
    neighbors = Ragged.from_lists([[column for column, _ in row[:top_n]] for row in whole])
    counts = Ragged.from_lists([[count for _, count in row[:top_n]] for row in whole])
    dropped = np.array([row[top_n][1] if len(row) > top_n else 0 for row in whole], np.int32)
    total = np.array([sum(count for _, count in row) for row in whole], np.int64)
    return Table(neighbors.offsets, neighbors.values, counts.values, dropped, total)


def build_tables(sequences, top_n=100, window=10, tail_share=0.8, visits=None, timing=False, times=None):
    """Item ids by index, and the tables with head neighbours, from each user's item ids in order."""
    item_ids = order_items(sequences)
    index = {item: place for place, item in enumerate(item_ids)}
    sequences = [[index[item] for item in sequence] for sequence in sequences]
    visits = sequences if visits is None else [[index[item] for item in visit] for visit in visits]
    size, head = len(item_ids), head_size(len(item_ids), tail_share)
    counted = {USER: count_users(sequences), SEQUENCE: count_windows(visits, window)}
    if timing:
        counted[FORWARD] = count_forward(visits, times or [range(len(visit)) for visit in visits], window)
        counted[BACKWARD] = transposed(counted[FORWARD])
    sides = {
        side + name: truncate(rows, size, columns, top_n)
        for side, columns in {TAIL: range(head, size), HEAD: range(head)}.items()
        for name, rows in counted.items()
    }
    events = np.bincount([item for sequence in sequences for item in sequence], minlength=size)
    users = np.bincount([item for sequence in sequences for item in set(sequence)])
    return item_ids, Tables(head, events, sides, users=users if timing else None)


def make_requests(sequences, exclude_seen, history=10):
    """One request after each sequence of indexes."""
    rows = [([PAD] * history + list(sequence))[-history:] for sequence in sequences]
    seen = Ragged.from_lists([sorted(set(sequence)) if exclude_seen else [] for sequence in sequences])
    return Requests(np.array(rows, np.int32).reshape(-1, history), seen)
