"""A run's own copies of the tables that it reads late, by when somebody may have rewritten them."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession

from cape_spark.catalog.semantic_ids import checked_ids
from cape_spark.errors import InputError
from cape_spark.log.formats.folders import TABLE_MARKS, is_hidden
from cape_spark.log.formats.side_tables import (
    blaming,
    fingerprint_rows,
    pin_side_table,
    read_side_table,
    standard_names,
)
from cape_spark.runs.record import Run
from cape_spark.settings import Settings
from cape_spark.spark.session import path_for
from cape_spark.spark.tasks import Batches
from cape_spark.storage.fingerprints import copy_file, files_below, fingerprint, fingerprint_table
from cape_spark.storage.parquet import part_of
from cape_spark.storage.paths import StorePath, literal_pattern


class SideTable(NamedTuple):
    setting: str
    id_column: str


SIDE_TABLES = {
    "users": SideTable("recommend.users", "user_id"),
    "eligible": SideTable("recommend.eligible", "item_id"),
    "items": SideTable("items.path", "item_id"),
}
_SEMANTIC_IDS = "backbone.semantic_ids"


class _Source(Protocol):
    def fingerprint(self) -> str: ...

    def write(self, folder: StorePath) -> None: ...


class Copier(ExitStack):
    """Pins and copies the side tables. Spark keeps the rows that it read for that until this is closed."""

    def __init__(self, spark: SparkSession, settings: Settings) -> None:
        super().__init__()
        self._spark, self._settings, self._sources = spark, settings, dict[str, _Source]()

    def fingerprints(self) -> dict[str, str]:
        return {key: self._source(key).fingerprint() for key in SIDE_TABLES if self._location(key)}

    def copy(self, run: Run) -> dict[str, StorePath]:
        """Of the tables among the run's inputs, as they were when it began. Side tables become folders of Parquet."""
        copies = {key: self._copy_side_table(run, key) for key in SIDE_TABLES if key in run.record.inputs}
        if "semantic_ids" in run.record.inputs:
            copies["semantic_ids"] = self._copy_semantic_ids(run)
        self.close()
        return copies

    def _copy_side_table(self, run: Run, key: str) -> StorePath:
        target, location = run.work / "inputs" / key, self._location(key)

        def check() -> str:
            if (found := self._source(key).fingerprint()) != run.record.inputs[key]:
                raise InputError(f"{SIDE_TABLES[key].setting}: {location} was changed after this run began. Run again.")
            return found

        def copy() -> str:
            try:
                self._source(key).write(target)
            except OSError:
                check()  # a file that was rewritten meanwhile reads as a damaged one
                raise
            return check()

        run.step(f"copy-{key}", str, copy, [target])
        return replace(target, uri=location)  # messages name the user's own

    def _copy_semantic_ids(self, run: Run) -> StorePath:
        source, folder = path_for(self._spark, self._settings.value_of(_SEMANTIC_IDS)), run.work / "inputs/semantic_ids"
        target = folder / source.name

        def is_as_pinned() -> bool:
            return target.exists() and fingerprint_table(target, _SEMANTIC_IDS) == run.record.inputs["semantic_ids"]

        if not is_as_pinned():
            target.delete()
            for file in files_below(source) if source.exists() else ():
                copy_file(file, folder / (source.name + file.path.removeprefix(source.path)))
            if not is_as_pinned():
                raise InputError(f"{_SEMANTIC_IDS}: {source} is empty, or was changed after this run began. Run again.")
        return replace(target, uri=source.uri)

    def _location(self, key: str) -> str:
        return self._settings.value_of(SIDE_TABLES[key].setting)

    def _source(self, key: str) -> _Source:
        if key not in self._sources:
            self._sources[key] = self._open(SIDE_TABLES[key], self._location(key))
        return self._sources[key]

    def _open(self, table: SideTable, location: str) -> _Source:
        path = None
        with suppress(InputError):  # Spark reaches more than Arrow does
            path = path_for(self._spark, location)
        if path and path.exists():
            if (parquet := _ParquetFiles(table, path)).is_plain():
                return parquet
        elif path and literal_pattern(location) == location:
            raise InputError(f"{table.setting}: there is nothing at {path}.")
        pin = pin_side_table(self._spark, location, table.setting)
        # Read once, so that a view that gives other rows each time is copied as it was pinned.
        rows = read_side_table(self._spark, pin, table.setting, table.id_column).persist()
        self.callback(rows.unpersist)
        return _SparkRows(table, location, rows)


@dataclass
class _ParquetFiles:
    """Read by Arrow, which takes no Spark job, and no connector for the store."""

    table: SideTable
    path: StorePath

    def is_plain(self) -> bool:
        if self.path.is_folder() and any((self.path / mark).exists() for mark in TABLE_MARKS):
            return False
        try:
            schema = self._dataset.schema
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            return False
        column = self.table.id_column
        kinds = dict(zip(standard_names(schema.names, column), schema.types, strict=True))
        if column in kinds:
            return not pa.types.is_nested(kinds[column])
        if kinds and not any(map(pa.types.is_nested, schema.types)):
            raise InputError(f"{self.table.setting}: {self.path} has no column {column!r}. It has: {', '.join(kinds)}.")
        return False

    def fingerprint(self) -> str:
        names = [file.removeprefix(self.path.path) for file in self._dataset.files]  # folders' names are values
        return fingerprint([names, fingerprint_table(self.path, self.table.setting)])

    def write(self, folder: StorePath) -> None:
        column = self.table.id_column
        names = standard_names(self._dataset.schema.names, column)

        def cleaned(batch: pa.RecordBatch) -> pa.RecordBatch:
            batch = batch.rename_columns(names)
            ids = checked_ids(batch[column], self.path)
            return batch.set_column(names.index(column), column, ids).filter(ids.is_valid())

        try:
            rows = _write_part(folder, 0, map(cleaned, self._dataset.to_batches()))
        except (pa.ArrowInvalid, InputError) as error:
            raise InputError(f"{self.table.setting}: {error}") from None
        _require_rows(rows, self.table, self.path.uri)

    @cached_property
    def _dataset(self) -> ds.Dataset:
        """With the columns of all files, and those that the folders name as text."""
        below = {file.path: file.path.removeprefix(self.path.path) for file in files_below(self.path)}
        files = [file for file, name in below.items() if not any(map(is_hidden, name.split("/")))]
        keys = pa.schema(
            {key: pa.string() for file in files for key in re.findall(r"/([^/=]+)=[^/]*(?=/)", below[file])}
        )
        found = ds.dataset(
            files,
            filesystem=self.path.filesystem,
            format="parquet",
            partitioning=ds.partitioning(keys, flavor="hive") if keys else None,
            partition_base_dir=self.path.path,
        )
        schemas = [found.schema, *(fragment.physical_schema for fragment in found.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        return ds.FileSystemDataset(list(found.get_fragments()), schema, found.format, found.filesystem)


@dataclass(frozen=True)
class _SparkRows:
    table: SideTable
    location: str
    rows: DataFrame

    def fingerprint(self) -> str:
        with blaming(self.table.setting, self.location):
            return fingerprint_rows(self.rows)

    def write(self, folder: StorePath) -> None:
        def write(batches: Batches) -> Batches:  # not by Spark, which may have no connector for the output's store
            task = TaskContext.get()
            assert task
            yield pa.record_batch({"rows": [_write_part(folder, task.partitionId(), batches)]})

        with blaming(self.table.setting, self.location):
            written = self.rows.mapInArrow(write, "rows long").collect()
        _require_rows(sum(part.rows for part in written), self.table, self.location)


def _write_part(folder: StorePath, number: int, batches: Iterator[pa.RecordBatch]) -> int:
    """How many rows there were."""
    if (first := next(batches, None)) is None:
        return 0
    rows = len(first)
    with (
        part_of(folder, number).writing() as stream,
        pq.ParquetWriter(stream, first.schema, store_schema=False) as part,
    ):
        part.write_batch(first)
        for batch in batches:
            part.write_batch(batch)
            rows += len(batch)
    return rows


def _require_rows(rows: int, table: SideTable, location: str) -> None:
    if not rows:
        raise InputError(f"{table.setting}: {location} has no row with a value in {table.id_column}.")
