"""Run folders, which are the truth, and `latest.json`, which points into them."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from cape_spark.errors import InputError
from cape_spark.storage.backbones import BACKBONE, write_config
from cape_spark.storage.parquet import parts_of
from cape_spark.storage.places import Place

FORMAT_VERSION = 1

logger = logging.getLogger(__name__)
Result = TypeVar("Result")


class Record(BaseModel):
    """A run's `run.json`. Until the run has finished, its start alone lies among the working files."""

    format_version: int = FORMAT_VERSION
    run_id: str
    job: str
    token: str
    """Random, so that no node mistakes this run for a deleted one with the same id."""
    started: datetime
    """Also the clock that the filters read."""
    definition: str
    """The fingerprint of the job, its settings and its weights. A run is resumed only if it is unchanged."""
    settings: dict[str, Any]
    inputs: dict[str, Any]
    tables_from: str | None = None
    """The run whose tables this one read, if not its own."""
    finished: datetime | None = None
    tables: list[str] = []
    parts: dict[str, int] = {}
    """How many files each table has."""
    files: list[str] = []
    counts: dict[str, Any] = {}
    seconds: dict[str, float] = {}
    summary: list[str] = []
    failed_checks: list[str] = []


@dataclass
class Run:
    folder: Place
    record: Record

    @staticmethod
    def open(folder: Place) -> "Run | None":
        """The run in this folder, finished or not."""
        for place in (folder / "run.json", folder / "_work" / "start.json"):
            if place.exists():
                content = _read_json(place)
                if content.get("format_version", 0) > FORMAT_VERSION:
                    raise InputError(f"{place} was written by a newer cape-spark. Upgrade to read it.")
                try:
                    return Run(folder, Record.model_validate(content))
                except ValidationError:
                    return None
        return None

    @property
    def work(self) -> Place:
        """Working files, which go when the run finishes."""
        return self.folder / "_work"

    def step(
        self, name: str, kind: type[Result], compute: Callable[[], Result], writes: Iterable[Place] = ()
    ) -> Result:
        """Computes once a run: a retry gets the saved result, or else starts with `writes` cleared."""
        saved, adapter = self.work / "steps" / f"{name}.json", TypeAdapter(kind)
        if saved.exists():
            logger.info("Skipping %s, which an earlier attempt finished", name)
            return adapter.validate_json(saved.read().to_pybytes())
        for place in writes:
            place.delete()
        result = compute()
        saved.write_text(adapter.dump_json(result).decode())
        return result

    def finish(self, now: datetime) -> None:
        for folder in (self.folder, *(self.folder / table for table in self.record.tables)):
            folder.tidy()
        self.record.finished, self.record.parts = now, self._count_parts()
        (self.folder / "run.json").write_text(self.record.model_dump_json(indent=2) + "\n")
        self.work.delete()

    def check_whole(self) -> None:
        if self._count_parts() != self.record.parts:
            raise InputError(f"Files of the finished run in {self.folder} are missing. Remove that folder to run anew.")

    def _count_parts(self) -> dict[str, int]:
        return {table: len(parts_of(self.folder / table)) for table in self.record.tables}

    def delete(self) -> None:
        """Removes what the run wrote, and leaves whatever else somebody put in its folder."""
        if self.record.job == "train":
            (self.folder / BACKBONE).delete()
        for table in self.folder.children():
            if (
                table.name != self.work.name
                and table.is_folder()
                and (table.name in self.record.tables or not self.record.finished)
            ):
                for part in parts_of(table):
                    part.delete()
                table.tidy()
        for name in (*self.record.files, "run.json", self.work.name):
            (self.folder / name).delete()
        self.folder.tidy()


@dataclass(frozen=True)
class Output:
    """An output folder."""

    root: Place

    def folder_of(self, run_id: str) -> Place:
        return self.root / "runs" / run_id

    def open_or_start(self, record: Record) -> Run:
        """The run with this record's id, or else a new one."""
        folder = self.folder_of(record.run_id)
        if run := Run.open(folder):
            return run
        run = Run(folder, record)
        if any(place != run.work for place in folder.children()):
            raise InputError(f"{folder} holds files that are not a run's. Choose another output.run_id.")
        run.work.delete()
        try:
            (run.work / "start.json").write_text(record.model_dump_json())
        except OSError as error:
            raise InputError(f"output.path: cannot write to {self.root}: {error}") from None
        return run

    def runs(self, prefix: str = "") -> list[Run]:
        """Oldest first."""
        folders = [folder for folder in (self.root / "runs").children() if folder.name.startswith(prefix)]
        return sorted(filter(None, map(Run.open, folders)), key=lambda run: run.record.started)

    def finished_run(self, run_id: str) -> Run:
        run = Run.open(self.folder_of(run_id))
        if run is None or not run.record.finished:
            raise InputError(f"{self.root} has no finished run {run_id}. `cape runs` lists its runs.")
        return run

    def latest(self) -> dict[str, str]:
        """From each table's name to the folder of its published version."""
        place = self.root / "latest.json"
        return _read_json(place) if place.exists() else {}

    def published_ids(self) -> dict[str, str]:
        """From each table's name to the id of the run that holds its published version."""
        return {table: folder.split("/")[1] for table, folder in self.latest().items()}

    def published_run(self, table: str) -> Run | None:
        run_id = self.published_ids().get(table)
        return self.finished_run(run_id) if run_id else None

    def point_to(self, run: Run) -> None:
        folders = {table: f"runs/{run.record.run_id}/{table}" for table in run.record.tables}
        if BACKBONE in folders:
            write_config(self.root, run.folder, run.record.counts["held_out"])
        (self.root / "latest.json").write_json(self.latest() | folders)


def _read_json(place: Place) -> Any:
    try:
        return place.read_json()
    except ValueError as error:
        raise InputError(f"{place} is damaged: {error}.") from None
