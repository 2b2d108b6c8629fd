"""What a smaller N, or a plain top-N, would have kept of rows that were counted once at the largest N."""

from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD, offsets_of, positions_of
from cape_spark.compiled import compiled
from cape_spark.log.histories import Requests
from cape_spark.ranking.sums import largest_sums, plain_mix, sums_at
from cape_spark.ranking.tables import Table

TAIL_FIRST, PLAIN, EXACT = "tail-first", "plain", "exact"


class Cut(NamedTuple):
    """`tail-first` keeps a row's N best tail neighbours, and `plain` its N best of all."""

    policy: str
    top_n: int | None


class CutRows(NamedTuple):
    tail: Table
    """What CAPE can read of the rows, which are numbered from 0 in the order asked for."""
    entries: np.ndarray
    """What each row stores, head neighbours included."""


def cut_table(tail: Table, head: Table, rows: np.ndarray, cut: Cut) -> CutRows:
    """Under either policy a row keeps a prefix of its tail neighbours. `head` matters only to `plain`."""
    tail_kept, head_kept, dropped = _kept(tail, head, rows, cut.top_n, cut.policy == PLAIN)
    positions = positions_of(tail.offsets[rows], tail_kept)
    table = Table(offsets_of(tail_kept), tail.neighbors[positions], tail.counts[positions], dropped, tail.total[rows])
    return CutRows(table, tail_kept + head_kept)


def row_sums(table: Table) -> np.ndarray:
    return np.diff(offsets_of(table.counts)[table.offsets])


def renumbered(requests: Requests, rows: np.ndarray) -> Requests:
    """The requests for a table that holds only these rows, which are ascending. Other items have no neighbours."""
    places = np.searchsorted(rows, requests.history)
    places[np.append(rows, PAD)[places] != requests.history] = len(rows)
    return Requests(np.where(requests.history == PAD, PAD, places).astype(np.int32), requests.seen)


def proves_exact(
    table: Table, requests: Requests, beam: np.ndarray, added: np.ndarray, recommendable: np.ndarray
) -> np.ndarray:
    """Whether `largest_dropped` shows that the untruncated U would have added the same set of items.

    A row that lacks an item may have dropped it with any count up to its `largest_dropped`. The set is certain if even
    then no other item could precede the weakest of those added.
    """
    history, mix = requests.history, plain_mix(requests.history)
    slack = np.append(table.largest_dropped, 0)[history].sum(axis=1)
    if not added.shape[1]:
        return np.ones(len(history), bool)
    weakest, weakest_sum = added[:, -1], sums_at(table, mix, added)[:, -1]
    # An item's upper bound is the slack, plus what each row that holds it has above that row's own slack.
    excess = table._replace(counts=table.counts - np.repeat(table.largest_dropped, np.diff(table.offsets)))
    rival = largest_sums(excess, mix, 1, np.hstack([beam, added]), requests.seen, recommendable)
    bound = slack + sums_at(excess, mix, rival)[:, 0]
    return (slack == 0) | (bound < weakest_sum) | ((bound == weakest_sum) & (rival[:, 0] > weakest))


@compiled
def _kept(
    tail: Table, head: Table, rows: np.ndarray, top_n: int, with_head: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merges each row's two sides by count. A head item has the lower index, so it wins a tie."""
    tail_kept, head_kept = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
    dropped = np.zeros(len(rows), np.int32)
    for place, row in enumerate(rows):
        tails = tail.counts[tail.offsets[row] : tail.offsets[row + 1]]
        heads = head.counts[head.offsets[row] : head.offsets[row + 1] if with_head else 0]
        from_tail = from_head = 0
        while True:
            next_tail = tails[from_tail] if from_tail < len(tails) else tail.largest_dropped[row]
            next_head = heads[from_head] if from_head < len(heads) else head.largest_dropped[row] * with_head
            if from_tail + from_head == min(top_n, len(tails) + len(heads)):
                break
            if next_head >= next_tail:
                from_head += 1
            else:
                from_tail += 1
        tail_kept[place], head_kept[place], dropped[place] = from_tail, from_head, max(next_tail, next_head)
    return tail_kept, head_kept, dropped
