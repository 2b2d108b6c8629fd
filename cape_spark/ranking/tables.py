"""The co-occurrence tables as flat arrays, which the rankers read through memory maps."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cape_spark.storage.cache import Cache
from cape_spark.storage.parquet import parts_of, write_part
from cape_spark.storage.paths import StorePath

ITEMS, USER, SEQUENCE = "items", "user_cooccurrence", "sequence_cooccurrence"
TAIL, HEAD = "", "head_"
"""What the names of each side's columns start with."""

_TYPES = {
    "offsets": np.int64,
    "neighbors": np.int32,
    "counts": np.int32,
    "largest_dropped": np.int32,
    "total": np.int64,
}
_ROWS_PER_READ = 16_384


class Table(NamedTuple):
    """The top N neighbours of each item among the tail, or among the head.

    Row j is `offsets[j]:offsets[j + 1]`, ordered by count, most first, then by index. An index past the last row
    belongs to an item that the tables' log never saw, and has no neighbours. The arrays may be read-only.
    """

    offsets: np.ndarray  # int64 [items + 1]
    neighbors: np.ndarray  # int32
    counts: np.ndarray  # int32
    largest_dropped: np.ndarray  # int32 [items]; 0 where nothing was cut
    total: np.ndarray  # int64 [items]: the row's sum before the cut


@dataclass(frozen=True)
class Tables:
    """Everything that ranking reads. An item is in the tail when its index is at least `head_size`."""

    head_size: int
    events: np.ndarray
    """int64 [items]: each item's event count."""
    user: Table
    """U, tail columns."""
    sequence: Table
    """W, tail columns."""
    user_head: Table | None = None
    """U, head columns; present with `tables.head_neighbors`."""
    sequence_head: Table | None = None
    """W, head columns; present with `tables.head_neighbors`."""


def write_rows(folder: StorePath, part: int, first_row: int, sides: dict[str, Table]) -> None:
    """Consecutive rows as one Parquet part. Parts are numbered in the order of their rows."""
    element = pa.field("element", pa.int32(), nullable=False)
    columns = {"index": pa.array(first_row + np.arange(len(sides[TAIL].total), dtype=np.int32))}
    for side, table in sides.items():
        for name in ("neighbors", "counts"):
            columns[side + name] = pa.LargeListArray.from_arrays(
                table.offsets, getattr(table, name), pa.large_list(element)
            )
        columns |= {side + "largest_dropped": pa.array(table.largest_dropped), side + "total": pa.array(table.total)}
    schema = pa.schema(pa.field(name, column.type, nullable=False) for name, column in columns.items())
    options = {
        "use_dictionary": False,
        "write_statistics": ["index"],
        "write_batch_size": 16_384,
        "row_group_size": 131_072,
    }
    write_part(folder, part, pa.table(columns, schema), **options)


def map_tables(run: StorePath, head_size: int, with_head: bool, cache: Cache) -> Tables:
    """The tables in a run's folder, mapped from this node's one flat copy."""

    def map_table(name: str, side: str) -> Table:
        local = cache.folder(f"{side}{run / name}", partial(_flatten, run / name, side))
        return Table(*(map_array(local / field, dtype) for field, dtype in _TYPES.items()))

    events = map_array(cache.folder(f"events of {run}", partial(_flatten_events, run / ITEMS)) / "events", np.int64)
    sides = (TAIL, HEAD) if with_head else (TAIL,)
    return Tables(head_size, events, *(map_table(name, side) for side in sides for name in (USER, SEQUENCE)))


def map_array(file: Path, dtype: type) -> np.ndarray:
    return np.frombuffer(memoryview(pa.memory_map(str(file)).read_buffer()).toreadonly(), dtype)


def _flatten(folder: StorePath, side: str, local: Path) -> None:
    """Streams the parts into one file an array, so that no worker ever holds a table."""
    with ExitStack() as stack:
        files = {field: stack.enter_context((local / field).open("wb")) for field in _TYPES}
        entries = 0
        np.zeros(1, np.int64).tofile(files["offsets"])
        for part in parts_of(folder):
            for rows in pq.ParquetFile(part.open()).iter_batches(
                _ROWS_PER_READ, columns=[side + field for field in Table._fields[1:]]
            ):
                ends = entries + np.cumsum(rows[side + "counts"].value_lengths(), dtype=np.int64)
                entries = ends[-1]
                ends.tofile(files["offsets"])
                for field in Table._fields[1:]:
                    column = rows[side + field]
                    (column.flatten() if pa.types.is_nested(column.type) else column).to_numpy().tofile(files[field])


def _flatten_events(folder: StorePath, local: Path) -> None:
    parts = parts_of(folder)
    events = np.memmap(
        local / "events", np.int64, "w+", shape=sum(pq.read_metadata(part.open()).num_rows for part in parts)
    )
    for part in parts:
        rows = pq.ParquetFile(part.open()).read(["index", "events"])
        events[rows["index"].to_numpy()] = rows["events"].to_numpy()
