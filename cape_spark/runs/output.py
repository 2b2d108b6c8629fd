"""An output folder: its runs, and `latest.json`, which points into them."""

from dataclasses import dataclass

from cape_spark.errors import InputError
from cape_spark.runs.backbones import BACKBONE, write_config
from cape_spark.runs.record import Record, Run, read_checked_json
from cape_spark.storage.paths import StorePath


@dataclass(frozen=True)
class Output:
    """An output folder."""

    root: StorePath

    def folder_of(self, run_id: str) -> StorePath:
        return self.root / "runs" / run_id

    def open_or_start(self, record: Record) -> Run:
        """The run with this record's id, or else a new one."""
        folder = self.folder_of(record.run_id)
        if run := Run.open(folder):
            return run
        run = Run(folder, record)
        if any(file != run.work for file in folder.children()):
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
        file = self.root / "latest.json"
        return read_checked_json(file) if file.exists() else {}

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
