"""An output folder: its runs, `latest.json`, which points into them, and `history.json`, which says how it got there.

Each of the two files is made again from the other and the runs, if it is damaged.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from cape_spark.errors import InputError
from cape_spark.runs.backbones import BACKBONE, write_config
from cape_spark.runs.record import LISTS, Run, read_if_there
from cape_spark.settings.runs import RUN_ID
from cape_spark.storage.leases import Lease, holding
from cape_spark.storage.paths import StorePath

_LATEST = TypeAdapter(dict[str, Annotated[str, Field(pattern=rf"^runs/{RUN_ID}/\w+$")]])
_REPEAT = re.compile(r"(-\d{8}T\d{6}\.\d{6})+$")

logger = logging.getLogger(__name__)


class History(BaseModel):
    published: list[Annotated[str, Field(pattern=f"^{RUN_ID}$")]]
    """Runs in the order of publishing, less those that were rolled back."""
    withdrawn: list[str]
    """The origins of the runs that an operator passed over. Only an operator publishes one of those."""


@dataclass(frozen=True)
class Output:
    root: StorePath

    @property
    def leases(self) -> StorePath:
        return self.root / "_leases"

    def publishing(self) -> AbstractContextManager[Lease]:
        """Held to change what is published, and to prune."""
        return holding(self.leases, "publishing", queue=True)

    def folder_of(self, run_id: str) -> StorePath:
        return self.root / "runs" / run_id

    def folders(self) -> list[StorePath]:
        return [folder for folder in (self.root / "runs").children() if re.fullmatch(RUN_ID, folder.name)]

    def runs(self) -> list[Run]:
        """Those that this release can read, oldest first."""
        return sorted(filter(None, map(Run.open_if_known, self.folders())), key=lambda run: run.record.started)

    def run_if_finished(self, run_id: str) -> Run | None:
        run = Run.open(self.folder_of(run_id)) if re.fullmatch(RUN_ID, run_id) else None
        return run if run and run.record.finished else None

    def finished_run(self, run_id: str) -> Run:
        if (run := self.run_if_finished(run_id)) is None:
            raise InputError(f"{self.root} has no finished run {run_id}. `cape runs` lists its runs.")
        return run

    def latest(self) -> dict[str, str]:
        """From each table's name to the folder of its published version."""
        return self._stored() or self._filled({})

    def is_pointer_damaged(self) -> bool:
        return self._stored() is None

    def published_ids(self) -> dict[str, str]:
        """From each table's name to the id of the run that holds its published version."""
        return {table: _run_of(folder) for table, folder in self.latest().items()}

    def published_run(self, table: str) -> Run | None:
        return self.run_if_finished(self.published_ids().get(table, ""))

    def published_runs(self, table: str) -> Iterator[Run]:
        """The published run, and then those before it, as far as their records can be read."""
        current = self.published_ids().get(table, "")
        if run := self.run_if_finished(current):
            yield run
        for run in self._backwards():
            if table in run.record.tables and run.record.run_id != current:
                yield run

    def history(self) -> History:
        if history := self._stored_history():
            return history
        history, stored = History(published=[], withdrawn=[]), self._stored()
        waiting = set(map(_run_of, (stored or {}).values()))
        for record in (run.record for run in (self.runs() if stored != {} else ()) if run.record.finished):
            passed = record.choices.publish and not (record.failed_checks or record.is_partial or record.is_held_out)
            is_earlier = stored is None or any(
                _run_of(stored[table]) in waiting for table in stored.keys() & record.tables
            )
            if record.run_id in waiting or (passed and is_earlier):
                history.published.append(record.run_id)
            elif passed:
                history.withdrawn += record.origins
            waiting.discard(record.run_id)
        return history

    def write_history(self, history: History) -> None:
        (self.root / "history.json").write_json(history.model_dump())

    def point_to(self, run: Run) -> None:
        """Tables that came with those that it replaces go too, as they would not fit the new ones."""
        latest = self.latest()
        replaced = {(_run_of(latest[table]), table in LISTS) for table in run.record.tables if table in latest}
        kept = {table: folder for table, folder in latest.items() if (_run_of(folder), table in LISTS) not in replaced}
        self._write(kept | _entries(run, run.record.tables), BACKBONE in run.record.tables)

    def mend(self) -> None:
        """Where `latest.json` names what is not whole, points it to the last published run that is."""
        if self._mended() != (stored := self._stored()) or (stored and not self._stored_history()):
            with self.publishing():
                self.write_history(self.history())
                if (mended := self._mended()) != (stored := self._stored()):
                    self._write(mended, mended.get(BACKBONE) != (stored or {}).get(BACKBONE))
                    runs = ", ".join(sorted(set(map(_run_of, mended.values())))) or "nothing"
                    logger.warning("latest.json, or a run that it named, was damaged. It now names %s.", runs)

    def _mended(self) -> dict[str, str]:
        stored, whole, unknown = self._stored() or {}, dict[str, str](), dict[str, str]()
        for run_id in dict.fromkeys(map(_run_of, stored.values())):
            own = {table: folder for table, folder in stored.items() if _run_of(folder) == run_id}
            if run := self.run_if_finished(run_id):
                for group in _groups(list(own)):
                    whole |= {table: own[table] for table in group} if run.is_whole(group) else {}
            else:  # without a record nothing is known against them, so they beat having none
                unknown |= {table: folder for table, folder in own.items() if (self.root / folder).children()}
        if whole and whole == stored:
            return whole
        filled = self._filled(whole)
        for group in _groups(list(unknown)):
            filled |= {table: unknown[table] for table in group} if filled.keys().isdisjoint(group) else {}
        return filled

    def _filled(self, latest: dict[str, str]) -> dict[str, str]:
        for run in self._backwards():
            for group in _groups(run.record.tables):
                if latest.keys().isdisjoint(group) and run.is_whole(group):
                    latest = latest | _entries(run, group)
        return latest

    def _backwards(self) -> Iterator[Run]:
        return filter(None, map(self.run_if_finished, reversed(self.history().published)))

    def _stored_history(self) -> History | None:
        with suppress(ValueError):
            return History.model_validate_json(read_if_there(self.root / "history.json"))
        return None

    def _stored(self) -> dict[str, str] | None:
        """What `latest.json` says, or None if it is damaged."""
        file = self.root / "latest.json"
        with suppress(ValueError):
            return _LATEST.validate_json(read_if_there(file).decode("utf-8-sig"))
        return None if file.exists() else {}

    def _write(self, latest: dict[str, str], with_config: bool) -> None:
        if with_config and BACKBONE in latest and (run := self.run_if_finished(_run_of(latest[BACKBONE]))):
            write_config(self.root, run.folder, run.record.measures.held_out)
        (self.root / "latest.json").write_json(latest)


def lease_of(run_id: str) -> str:
    """A run shares it with its repeats, whose ids end in the time."""
    return f"the run {first_of(run_id)}"


def first_of(run_id: str) -> str:
    return _REPEAT.sub("", run_id)


def group_of(run: Run, table: str) -> list[str]:
    """The run's tables that are published together with this one."""
    return next(group for group in _groups(run.record.tables) if table in group)


def _groups(tables: list[str]) -> list[list[str]]:
    groups = ([table for table in tables if (table in LISTS) == are_lists] for are_lists in (False, True))
    return list(filter(None, groups))


def _entries(run: Run, tables: list[str]) -> dict[str, str]:
    return {table: f"runs/{run.record.run_id}/{table}" for table in tables}


def _run_of(folder: str) -> str:
    return folder.split("/")[1]
