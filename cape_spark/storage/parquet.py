"""Parquet tables as folders of parts, each written by the task that made it."""

from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from cape_spark.errors import InputError
from cape_spark.storage.paths import StorePath


def part_of(folder: StorePath, number: int) -> StorePath:
    """A retried task writes the same name again, so it can never add rows."""
    return folder / f"part-{number:05}.parquet"


def parts_of(folder: StorePath) -> list[StorePath]:
    return [file for file in folder.children() if file.name.startswith("part-")]


def write_part(folder: StorePath, number: int, rows: pa.Table, **options: Any) -> None:
    with part_of(folder, number).writing() as stream:
        pq.write_table(rows, stream, store_schema=False, **options)


def columns_of(table: StorePath) -> list[str]:
    return read_table(table, where=ds.scalar(False)).column_names


def read_table(source: StorePath, columns: list[str] | None = None, where: ds.Expression | None = None) -> pa.Table:
    """A Parquet file or folder, which may be the user's own. If it has vanished, that is bad luck and not bad input."""
    if (source / "_delta_log").exists():
        raise InputError(f"{source} is a Delta table, whose folder may hold deleted rows. Export it as Parquet.")
    try:
        dataset = ds.dataset(source.path, filesystem=source.filesystem, format="parquet", partitioning="hive")
    except pa.ArrowInvalid as error:
        raise InputError(f"Cannot read {source} as a Parquet table: {error}") from None
    if missing := [name for name in columns or [] if name not in dataset.schema.names]:
        raise InputError(f"{source} has no column {missing[0]}. Its columns are: {', '.join(dataset.schema.names)}.")
    return dataset.to_table(columns, filter=where)
