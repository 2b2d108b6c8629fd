"""Nights without Spark: the real life of a run, around a body that only writes small tables."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from cape_spark.runs.lifecycle import Pinned, carry_out
from cape_spark.runs.output import Output
from cape_spark.runs.publish import publish_by_hand
from cape_spark.runs.record import LISTS
from cape_spark.storage.parquet import write_part
from cape_spark.storage.paths import open_path
from tests.jobs import settings_for

START, DAY = 1_700_000_000, 86_400
TABLES = {"refresh": ["items", "user_cooccurrence", *LISTS], "build-tables": ["items"], "evaluate": ["metrics"]}


class Crash(BaseException):
    pass


@dataclass
class Shop:
    folder: Path
    settings: dict = field(default_factory=dict)

    @property
    def output(self):
        return Output(open_path(self.folder / "out"))

    def night(self, day, job="refresh", counts=None, tables=None, meanwhile=lambda run: None, **settings):
        """The command for the log that ends on this day. `counts` differ from those of a healthy log."""
        usual = {"events": 1000, "users": 100, "items": 50, "lists": 100, "newest_event": START + day * DAY}
        tables = tables or TABLES[job]

        def work(run):
            def write():
                for table in tables:
                    write_part(run.folder / table, 0, pa.table({"day": [day]}))
                return 0

            run.step("tables", int, write, [run.folder / table for table in tables])
            meanwhile(run)
            run.record.tables, run.record.log_digest = list(tables), f"{day} {counts}"
            run.record.counts = usual | (counts or {})

        given = settings_for(self.folder, **self.settings | settings)
        pinned = Pinned({"log": [day, counts]})
        return carry_out(None, given, self.output, job, job, lambda: pinned, work)

    def publish(self, run_id):
        return publish_by_hand(None, settings_for(self.folder), self.output, run_id)

    def served(self, table="recommendations"):
        return self.output.published_ids().get(table)

    def run_ids(self):
        return {folder.name for folder in self.output.folders()}


def crash(_):
    raise Crash
