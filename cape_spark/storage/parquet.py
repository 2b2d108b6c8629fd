"""Parquet tables as folders of parts, each written by the task that made it."""

from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from cape_spark.errors import InputError
from cape_spark.storage.places import Place


def part_of(folder: Place, number: int) -> Place:
    """A retried task writes the same name again, so it can never add rows."""
    return folder / f"part-{number:05}.parquet"


def parts_of(folder: Place) -> list[Place]:
    return [place for place in folder.children() if place.name.startswith("part-")]


def write_part(folder: Place, number: int, rows: pa.Table, **options: Any) -> None:
    with part_of(folder, number).writing() as stream:
        pq.write_table(rows, stream, store_schema=False, **options)


def read_table(place: Place, columns: list[str] | None = None, where: ds.Expression | None = None) -> pa.Table:
    """A Parquet file or folder, which may be the user's own."""
    if (place / "_delta_log").exists():
        raise InputError(f"{place} is a Delta table, whose folder may hold deleted rows. Export it as Parquet.")
    try:
        dataset = ds.dataset(place.path, filesystem=place.filesystem, format="parquet", partitioning="hive")
    except (pa.ArrowInvalid, FileNotFoundError) as error:
        raise InputError(f"Cannot read {place} as a Parquet table: {error}") from None
    if missing := [name for name in columns or [] if name not in dataset.schema.names]:
        raise InputError(f"{place} has no column {missing[0]}. Its columns are: {', '.join(dataset.schema.names)}.")
    return dataset.to_table(columns, filter=where)
