"""The co-occurrence tables as flat arrays, which the rankers read through memory maps."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cape_spark.storage.cache import Cache
from cape_spark.storage.parquet import parts_of, write_part
from cape_spark.storage.paths import StorePath

ITEMS, USER, SEQUENCE = "items", "user_cooccurrence", "sequence_cooccurrence"
DIRECTED = FORWARD, BACKWARD = "forward_cooccurrence", "backward_cooccurrence"
ADJACENT = 16
"""What a pair of adjacent events adds to a directed table. At distance d it is the whole number nearest 16 / √d."""
SALES_HALF_LIVES = (2.0, 4.0, 10.0, 30.0)
SALES = tuple(f"sales_{days:g}" for days in SALES_HALF_LIVES)
"""The columns of `items` that hold its events, each fading with that half-life in days."""
USERS = "users"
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


class Sales(NamedTuple):
    """[`SALES_HALF_LIVES`, items]"""

    shares: np.ndarray
    """float32: each item's share of the events, where an event's weight halves with each half-life of its age."""
    order: np.ndarray
    """int32: the items by that share, then by index."""


@dataclass(frozen=True)
class Tables:
    """Everything that ranking reads. An item is in the tail when its index is at least `head_size`."""

    head_size: int
    events: np.ndarray
    """int64 [items]: each item's event count."""
    sides: Mapping[str, Table]
    """By `TAIL` or `HEAD`, and then the table's name."""
    sales: Sales | None = None
    """With `tables.timing`, if the log has dates."""
    users: np.ndarray | None = None
    """int64 [items]: how many users have each; with `tables.timing`."""

    @property
    def user(self) -> Table:
        """U, tail columns."""
        return self.sides[USER]

    @property
    def sequence(self) -> Table:
        """W, tail columns."""
        return self.sides[SEQUENCE]

    @cached_property
    def event_count(self) -> int:
        return int(self.events.sum())

    def both(self, name: str) -> tuple[Table, Table]:
        """A table's tail columns, and its head columns."""
        return self.sides[TAIL + name], self.sides[HEAD + name]


def at(values: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Each item's value, and 0 for one that the tables never saw."""
    return values.take(items, mode="clip") * (items < len(values))


def table_names(timing: bool) -> tuple[str, ...]:
    return (USER, SEQUENCE, *DIRECTED * timing)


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


def map_tables(run: StorePath, head_size: int, with_head: bool, cache: Cache, timing: bool = False) -> Tables:
    """The tables in a run's folder, mapped from this node's one flat copy."""

    def map_table(name: str, side: str) -> Table:
        local = cache.folder(f"{side}{run / name}", partial(_flatten, run / name, side))
        return Table(*(map_array(local / field, dtype) for field, dtype in _TYPES.items()))

    local = cache.folder(f"events of {run}, {timing=}", partial(_flatten_items, run / ITEMS, timing))
    events, sales = map_array(local / "events", np.int64), None
    if (local / "shares").exists():
        arrays = map_array(local / "shares", np.float32), map_array(local / "order", np.int32)
        sales = Sales(*(array.reshape(-1, len(events)) for array in arrays))
    users = map_array(local / USERS, np.int64) if timing else None
    sides = (TAIL, HEAD) if with_head else (TAIL,)
    return Tables(
        head_size, events, {s + name: map_table(name, s) for s in sides for name in table_names(timing)}, sales, users
    )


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


def _flatten_items(folder: StorePath, timing: bool, local: Path) -> None:
    parts = [pq.ParquetFile(part.open()) for part in parts_of(folder)]

    def by_index(column: str) -> np.ndarray:
        values = np.empty(sum(part.metadata.num_rows for part in parts), np.int64)
        for part in parts:
            rows = part.read(["index", column])
            values[rows["index"].to_numpy()] = rows[column].to_numpy()
        return values

    by_index("events").tofile(local / "events")
    if timing:
        by_index(USERS).tofile(local / USERS)
    if timing and SALES[0] in parts[0].schema.names:
        with (local / "shares").open("wb") as shares, (local / "order").open("wb") as order:
            for sales in map(by_index, SALES):
                (sales / max(1, sales.sum())).astype(np.float32).tofile(shares)
                np.argsort(-sales, kind="stable").astype(np.int32).tofile(order)
