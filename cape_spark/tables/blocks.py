"""The blocks of rows that tasks count, and how the rows are cut into blocks of equal work."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import offsets_of
from cape_spark.ranking.tables import DIRECTED
from cape_spark.tables.kernel import SKIP_BIT, Spans
from cape_spark.tables.spans import Packed, gather

_CELLS_PER_E = 1024  # items are ordered by events, so no cell of several items holds more than this share of them
_SPAN_COST, _ENTRY_COST = 6, 12  # in pairs counted
_BLOCK_COST = (30_000_000, 400_000_000)  # from what repays a task's start to what takes a few hundred MB


class Slice(NamedTuple):
    """One shard's spans of one product, for the rows of one block."""

    product: str
    base: int
    """Where the columns that the records point into begin, among all."""
    records: np.ndarray


class Block(NamedTuple):
    number: int
    start: int
    stop: int
    slices: list[Slice]
    columns: np.ndarray
    """Of all shards and products."""

    def spans(self, product: str) -> Spans:
        own = [(piece.base, piece.records) for piece in self.slices if piece.product == product]
        return gather(own, self.columns, self.start, self.stop)


@lru_cache(maxsize=1)
def grid(item_count: int) -> np.ndarray:
    """Edges of cells of rows: one row a cell among the popular items, and ever more down the tail."""
    steps = np.arange(int(_CELLS_PER_E * np.log(max(1, item_count / _CELLS_PER_E))) + 1)
    edges = np.concatenate([np.arange(_CELLS_PER_E), _CELLS_PER_E * np.exp(steps / _CELLS_PER_E), [item_count]])
    return np.unique(np.minimum(edges, item_count).astype(np.int32))


def counting_costs(packed: Packed, item_count: int, entries_per_row: float, table: str) -> np.ndarray:
    """For each cell of the grid, if a row keeps at most `entries_per_row` for this shard."""
    edges = grid(item_count)
    cell_offsets = np.searchsorted(packed.records[:, 0], edges)
    pairs = np.diff(
        offsets_of(packed.records[:, 2] % (1 << SKIP_BIT) if table in DIRECTED else packed.records[:, 2])[cell_offsets]
    )
    entries = np.minimum(pairs, np.diff(edges) * float(entries_per_row))
    return (pairs + _SPAN_COST * np.diff(cell_offsets) + _ENTRY_COST * entries).astype(np.float32)


def plan_blocks(costs: np.ndarray, start: int, item_count: int, slots: int, at_least: int) -> list[tuple[int, int]]:
    """Ranges of the rows from `start` on, of about equal cost."""
    so_far = np.append(0, np.cumsum(costs, dtype=np.float64))
    cheapest, dearest = _BLOCK_COST
    count = max(at_least, int(np.ceil(so_far[-1] / np.clip(so_far[-1] / (3 * slots), cheapest, dearest))))
    cuts = np.interp(np.linspace(0, so_far[-1], count + 1)[1:-1], so_far, grid(item_count)).round()
    edges = np.unique(np.clip([start, *cuts, item_count], start, item_count)).astype(int).tolist()
    return list(pairwise(edges))
