"""A run's folder and its record, which are the truth."""

import json
import logging
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import AwareDatetime, BaseModel, TypeAdapter, model_validator

from cape_spark.errors import InputError
from cape_spark.runs.backbones import BACKBONE, CONFIG, INDEX
from cape_spark.runs.list_sample import ListSample
from cape_spark.runs.measures import Choices, Measures
from cape_spark.settings.runs import RUN_ID
from cape_spark.storage.fingerprints import fingerprint
from cape_spark.storage.leases import Lease
from cape_spark.storage.parquet import parts_of
from cape_spark.storage.paths import StorePath
from cape_spark.storage.receipts import Extent, extents_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

FORMAT_VERSION = 1
LISTS = RECOMMENDATIONS, POPULAR, DIAGNOSTICS = "recommendations", "popular", "diagnostics"
RECORD, WORK = "run.json", "_work"
_REPORT, TITLES = "report.html", "titles.parquet"

logger = logging.getLogger(__name__)
Result = TypeVar("Result")


class Record(BaseModel):
    """A run's `run.json`. Until the run has finished, its start alone lies among the working files."""

    format_version: int = FORMAT_VERSION
    run_id: str
    job: str
    token: str
    """Random, so that no node mistakes this run for a deleted one with the same id."""
    started: AwareDatetime
    """Also the clock that the filters read."""
    definition: str
    """The fingerprint of the job, its settings and its weights. A run is resumed only if it is unchanged."""
    settings: dict[str, Any]
    inputs: dict[str, Any]
    tables_from: str | None = None
    """The run whose tables this one read, if not its own."""
    finished: AwareDatetime | None = None
    tables: list[str] = []
    parts: dict[str, int] = {}
    """How many files each table has."""
    files: list[str] = []
    counts: dict[str, Any] = {}
    """For people. Code reads it through `measures`."""
    seconds: dict[str, float] = {}
    summary: list[str] = []
    failed_checks: list[str] = []
    log_digest: str | None = None
    """Of the events themselves, wherever they lay."""
    origins: list[str] = []
    """Fingerprints of all that went into the run. Runs that share one had the same input."""
    sample: ListSample | None = None
    extents: dict[str, Extent] = {}
    """By each file's path in the run's folder."""

    @model_validator(mode="after")
    def _is_readable(self) -> "Record":
        _ = self.measures, self.choices
        return self

    @property
    def measures(self) -> Measures:
        return Measures.model_validate(self.counts)

    @property
    def choices(self) -> Choices:
        return Choices.model_validate(self.settings)

    @property
    def model_fingerprint(self) -> str | None:
        """Of the weights and the semantic IDs together."""
        model = [self.inputs.get(key) for key in ("weights", "semantic_ids")]
        return fingerprint(model) if all(model) else None

    @property
    def is_partial(self) -> bool:
        """With segments, `recommend.users` is needed even to serve everyone, and the checks count the lists."""
        return RECOMMENDATIONS in self.tables and self.choices.users is not None and not self.measures.segments

    @property
    def is_held_out(self) -> bool:
        return BACKBONE in self.tables and self.choices.hold_out

    @property
    def runs_used(self) -> set[str]:
        return runs_named_in(self.settings) | set(filter(None, (self.tables_from, self.choices.tuned_by)))


class _Step(BaseModel):
    result: str
    extents: list[dict[str, Extent]]
    """For each thing that it wrote, by the names of its files."""


@dataclass(repr=False)
class Run:
    folder: StorePath
    record: Record
    lease: Lease | None = field(default=None, compare=False)
    """While this process works on it."""
    spark: "SparkSession | None" = field(default=None, compare=False)

    def __repr__(self) -> str:
        record = self.record
        state = f"finished {record.finished:%Y-%m-%d %H:%M} UTC" if record.finished else "unfinished"
        head = f"Run {record.run_id} ({record.job}, {state}) in {self.folder}"
        return "\n".join([head, f"Tables: {', '.join(record.tables)}", *record.summary, *record.failed_checks])

    def table(self, name: str) -> "DataFrame":
        """One of the run's tables, in the session that the job was given."""
        from pyspark.sql import SparkSession

        if name not in (tables := [table for table in self.record.tables if table != BACKBONE]):
            raise InputError(f"The run {self.record.run_id} has no table {name!r}. It has: {', '.join(tables)}.")
        return (self.spark or SparkSession.active()).read.parquet((self.folder / name).spark_pattern)

    @staticmethod
    def open(folder: StorePath) -> "Run | None":
        """The run in this folder, finished or not. None unless it has a record that can be read."""
        for file in (folder / RECORD, folder / WORK / "start.json"):
            with suppress(ValueError):
                content = json.loads(read_if_there(file))
                version = content.get("format_version") if isinstance(content, dict) else None
                if isinstance(version, int) and version > FORMAT_VERSION:
                    raise InputError(f"{file} was written by a newer cape-spark. Upgrade to read it.")
                # A run is where its folder is, even if somebody renamed that.
                return Run(folder, Record.model_validate(content).model_copy(update={"run_id": folder.name}))
        return None

    @staticmethod
    def open_if_known(folder: StorePath) -> "Run | None":
        """Also None for a run of a later format."""
        with suppress(InputError):
            return Run.open(folder)
        return None

    @property
    def work(self) -> StorePath:
        """Working files, which go when the run finishes."""
        return self.folder / WORK

    def step(
        self, name: str, kind: type[Result], compute: Callable[[], Result], writes: Iterable[StorePath] = ()
    ) -> Result:
        """Computes once a run: a retry gets the saved result if `writes` are whole, and else clears them first."""
        writes = list(writes)
        with suppress(ValueError):
            saved = _Step.model_validate_json(read_if_there(self._step_file(name)))
            result = TypeAdapter(kind).validate_json(saved.result)
            if self._is_intact(saved, writes):
                logger.info("Skipping %s, which an earlier attempt finished", name)
                return result
            logger.warning("Making %s again, since some of its files are lost", name)
        self.check_lease()
        for file in (self._step_file(name), *writes):
            file.delete()
        result = compute()
        self.save_step(name, kind, result, writes)
        return result

    def save_step(self, name: str, kind: type[Result], result: Result, writes: Iterable[StorePath]) -> None:
        step = _Step(result=TypeAdapter(kind).dump_json(result).decode(), extents=list(map(_extents_in, writes)))
        self.check_lease()
        self._step_file(name).write_text(step.model_dump_json())

    def _step_file(self, name: str) -> StorePath:
        return self.work / "steps" / f"{name}.json"

    def _is_intact(self, step: _Step, writes: list[StorePath]) -> bool:
        # A working folder that is gone altogether, beside results that remain, was the step's scratch.
        found = [
            (then, _extents_in(file) if then else {}, file) for then, file in zip(step.extents, writes, strict=False)
        ]
        has_results = any(now for _, now, _ in found)
        return all(
            then.items() <= now.items() or (has_results and not now and file.path == f"{self.work.path}/{file.name}")
            for then, now, file in found
        )

    def check_lease(self) -> None:
        if self.lease:
            self.lease.check()

    def finish(self, now: datetime) -> None:
        record = self.record
        for folder in (self.folder, *(self.folder / table for table in record.tables)):
            folder.tidy()
        names = [f"{table}/{file.name}" for table in record.tables for file in self._files_of(table)]
        names += [name for name in record.files if not name.endswith((".html", ".toml"))]  # people edit those
        found = dict(zip(names, extents_of(self.folder / name for name in names), strict=True))
        record.extents = {name: extent for name, extent in found.items() if extent}
        record.parts = {table: len(parts_of(self.folder / table)) for table in record.tables}
        if not self.is_whole():
            raise OSError(f"Files that the run wrote to {self.folder} are already lost.")
        self.check_lease()
        record.finished = now
        (self.folder / RECORD).write_text(record.model_dump_json(indent=2) + "\n")
        self.work.delete()

    def is_whole(self, tables: Iterable[str] | None = None) -> bool:
        """Whether these tables, by default all, are as they were when the run finished."""
        record, tables = self.record, set(self.record.tables if tables is None else tables)
        files = {table: self._files_of(table) for table in tables}
        if any(not own or (table != BACKBONE and len(own) != record.parts.get(table)) for table, own in files.items()):
            return False
        names = [name for name in record.extents if "/" not in name or name.partition("/")[0] in tables]
        # A run of the first release recorded only how many parts it has.
        names = names or [f"{table}/{file.name}" for table, own in files.items() for file in own]
        return all(
            found and found == record.extents.get(name, found) and (found.rows is not None) == name.endswith(".parquet")
            for name, found in zip(names, extents_of(self.folder / name for name in names), strict=True)
        )

    def _files_of(self, table: str) -> list[StorePath]:
        return (self.folder / table).children() if table == BACKBONE else parts_of(self.folder / table)

    def delete(self) -> None:
        """Removes what the run wrote, and leaves whatever else somebody put in its folder. The record goes last."""
        record = self.record
        if record.job == "train":
            (self.folder / BACKBONE).delete()
        for table in self.folder.children():
            if table != self.work and table.is_folder() and (table.name in record.tables or not record.finished):
                for part in parts_of(table):
                    part.delete()
                table.tidy()
        unrecorded = () if record.finished else (_REPORT, TITLES, INDEX, CONFIG)
        for name in (*record.files, *unrecorded, WORK, RECORD):
            (self.folder / name).delete()
        self.folder.tidy()


def runs_named_in(value: Any) -> set[str]:
    """The ids of the runs that any path in these settings leads into."""
    return set(re.findall(rf"\bruns/({RUN_ID})", json.dumps(value, ensure_ascii=False)))


def read_if_there(file: StorePath) -> bytes:
    with suppress(FileNotFoundError):
        if file.info().is_file:
            return bytes(file.read().to_pybytes())
    return b""


def _extents_in(written: StorePath) -> dict[str, Extent]:
    files = written.children() if written.is_folder() else [written]
    return {file.name: extent for file, extent in zip(files, extents_of(files), strict=True) if extent}
