"""The packed spans on storage, and the blocks of rows that tasks count from them.

Each shard's spans are written once, ordered by row, behind an index of grid cells. A task reads just its own rows of
each shard, and maps the columns, which are small, from one copy on its node. No pair is ever written or shuffled.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

import numpy as np

from cape_spark.arrays import offsets_of
from cape_spark.ranking.tables import DIRECTED, map_array
from cape_spark.storage.cache import Cache
from cape_spark.storage.paths import StorePath
from cape_spark.tables.kernel import SKIP_BIT, Spans
from cape_spark.tables.spans import Packed, gather

_CELLS_PER_E = 1024  # items are ordered by events, so no cell of several items holds more than this share of them
_RECORD_BYTES = 12
_SPAN_COST, _ENTRY_COST = 6, 12  # in pairs counted
_BLOCK_COST = (30_000_000, 400_000_000)  # from what repays a task's start to what takes a few hundred MB
_PARALLEL_READS = 16


@lru_cache(maxsize=1)
def grid(item_count: int) -> np.ndarray:
    """Edges of cells of rows: one row a cell among the popular items, and ever more down the tail."""
    steps = np.arange(int(_CELLS_PER_E * np.log(max(1, item_count / _CELLS_PER_E))) + 1)
    edges = np.concatenate([np.arange(_CELLS_PER_E), _CELLS_PER_E * np.exp(steps / _CELLS_PER_E), [item_count]])
    return np.unique(np.minimum(edges, item_count).astype(np.int32))


def write_spans(
    folder: StorePath, shard: int, packed: Packed, item_count: int, entries_per_row: float, table: str
) -> np.ndarray:
    """Returns what counting them will cost in each cell, if a row keeps at most `entries_per_row` for this shard."""
    edges = grid(item_count)
    cell_offsets = np.searchsorted(packed.records[:, 0], edges)
    with (folder / f"{shard}.spans").writing() as stream:
        stream.write(cell_offsets)
        stream.write(packed.records.reshape(-1))
    with (folder / f"{shard}.columns").writing() as stream:
        stream.write(packed.columns)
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


@dataclass(frozen=True)
class StoredSpans:
    """One product's spans, from all shards."""

    folder: StorePath
    column_counts: tuple[int, ...]
    item_count: int
    cache: Cache
    packing: str = field(default_factory=lambda: uuid4().hex)
    """Keys the cache: a retry on other slots writes other columns into the same folder."""

    def read(self, start: int, stop: int) -> Spans:
        edges = grid(self.item_count)
        first, last = int(np.searchsorted(edges, start, side="right")) - 1, int(np.searchsorted(edges, stop))

        def read_shard(shard: int) -> np.ndarray:
            with (self.folder / f"{shard}.spans").open() as file:
                begin, end = np.frombuffer(file.read_at(8 * (last - first + 1), 8 * first), np.int64)[[0, -1]].tolist()
                file.seek(8 * len(edges) + _RECORD_BYTES * begin)
                return np.frombuffer(
                    memoryview(file.read_buffer(_RECORD_BYTES * (end - begin))).toreadonly(), np.int32
                ).reshape(-1, 3)

        with ThreadPoolExecutor(1 if self.folder.is_local else _PARALLEL_READS) as pool:
            records = list(pool.map(read_shard, range(len(self.column_counts))))
        columns = map_array(self.cache.folder(self.packing, self._join_columns) / "columns", np.int32)
        return gather(records, offsets_of(np.array(self.column_counts))[:-1], columns, start, stop)

    def _join_columns(self, local: Path) -> None:
        with (local / "columns").open("wb") as file:
            for shard in range(len(self.column_counts)):
                file.write((self.folder / f"{shard}.columns").read())
