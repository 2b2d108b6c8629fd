from pathlib import Path
from uuid import uuid4

import pytest

from cape_spark.log.events import Events, shard_events
from cape_spark.log.formats.reading import read_log
from cape_spark.log.pins import pin_log
from cape_spark.spark.errors import blaming_the_log
from cape_spark.spark.job_settings import job_settings
from cape_spark.storage.paths import open_path
from tests.jobs import settings_for
from tests.log.logs import CLOCK, write_files


@pytest.fixture
def load(spark, tmp_path):
    """Reads a log, given as a path, as a file's content, or as a folder's by name."""

    def load(log, name="log.csv", **options):
        if isinstance(log, dict):
            log = write_files(tmp_path / uuid4().hex, log)
        elif not isinstance(log, Path):
            log = write_files(tmp_path, {name: log}) / name
        settings = settings_for(
            tmp_path, interactions__path=log, **{f"interactions__{k}": v for k, v in options.items()}
        )
        folder = open_path(tmp_path / uuid4().hex)
        with job_settings(spark, settings) as session, blaming_the_log(str(log)):
            rows = read_log(session, pin_log(session, settings.interactions), settings.interactions, CLOCK)
            return Events(folder, shard_events(rows, settings.interactions, folder, None))

    return load
