"""A run's folder and its record, which are the truth."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from cape_spark.errors import InputError
from cape_spark.runs.backbones import BACKBONE
from cape_spark.storage.parquet import parts_of
from cape_spark.storage.paths import StorePath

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
    folder: StorePath
    record: Record

    @staticmethod
    def open(folder: StorePath) -> "Run | None":
        """The run in this folder, finished or not."""
        for file in (folder / "run.json", folder / "_work" / "start.json"):
            if file.exists():
                content = read_checked_json(file)
                if content.get("format_version", 0) > FORMAT_VERSION:
                    raise InputError(f"{file} was written by a newer cape-spark. Upgrade to read it.")
                try:
                    return Run(folder, Record.model_validate(content))
                except ValidationError:
                    return None
        return None

    @property
    def work(self) -> StorePath:
        """Working files, which go when the run finishes."""
        return self.folder / "_work"

    def step(
        self, name: str, kind: type[Result], compute: Callable[[], Result], writes: Iterable[StorePath] = ()
    ) -> Result:
        """Computes once a run: a retry gets the saved result, or else starts with `writes` cleared."""
        saved, adapter = self.work / "steps" / f"{name}.json", TypeAdapter(kind)
        if saved.exists():
            logger.info("Skipping %s, which an earlier attempt finished", name)
            return adapter.validate_json(saved.read().to_pybytes())
        for file in writes:
            file.delete()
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


def read_checked_json(file: StorePath) -> Any:
    try:
        return file.read_json()
    except ValueError as error:
        raise InputError(f"{file} is damaged: {error}.") from None


RECOMMENDATIONS, POPULAR, DIAGNOSTICS = "recommendations", "popular", "diagnostics"
