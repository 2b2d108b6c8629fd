"""What every job does around its own work: pin the inputs, and read the log."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from time import perf_counter, time
from typing import Any

from pydantic import TypeAdapter
from pyspark.sql import SparkSession

from cape_spark.backbone.checkpoint import check_checkpoint
from cape_spark.backbone.pinning import PinnedCheckpoint, pin_checkpoint
from cape_spark.errors import InputError
from cape_spark.log.events import EventCounts, Events, shard_events
from cape_spark.log.formats.frames import register_frames
from cape_spark.log.formats.reading import read_log, reads_clock
from cape_spark.log.formats.side_tables import fingerprint_rows
from cape_spark.log.pins import LogPin, check_unchanged, pin_log
from cape_spark.runs.copies import Copier
from cape_spark.runs.lifecycle import Pinned, carry_out
from cape_spark.runs.limits import check_sizes
from cape_spark.runs.output import Output
from cape_spark.runs.record import Record, Run
from cape_spark.runs.seen import remembering_old_events
from cape_spark.runs.survey import Survey, survey_events
from cape_spark.settings import Settings
from cape_spark.settings.redaction import redacting
from cape_spark.spark.delta import require_delta
from cape_spark.spark.errors import blaming_the_log
from cape_spark.spark.job_settings import job_settings
from cape_spark.spark.session import path_for
from cape_spark.spark.versions import require_supported
from cape_spark.storage.cache import Cache
from cape_spark.storage.fingerprints import fingerprint, fingerprint_table
from cape_spark.storage.leases import count_holders
from cape_spark.storage.paths import StorePath

_PACE = {"backbone": {"batch_size"}, "recommend": {"users_per_task"}, "tables": {"events_per_task"}}
"""Settings that decide no result, so a retry may change them."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A run in progress. Its body adds to `record` the tables and files that it wrote, counts and summary lines."""

    spark: SparkSession
    settings: Settings
    run: Run
    log: LogPin
    weights: PinnedCheckpoint | None
    output: Output
    cache: Cache
    copies: dict[str, StorePath]
    """`users`, `eligible`, `items` and `semantic_ids`, where they are set: the table as it was when the run began."""

    @property
    def record(self) -> Record:
        return self.run.record

    @property
    def model_fingerprint(self) -> str | None:
        return self.record.model_fingerprint

    def path(self, location: str) -> StorePath:
        return path_for(self.spark, location)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        logger.info("Run %s: %s", self.record.run_id, stage.replace("_", " "))
        start = perf_counter()
        yield
        self.record.seconds[stage] = round(perf_counter() - start, 3)

    def write_file(self, name: str, text: str) -> None:
        (self.run.folder / name).write_text(text)
        self.record.files.append(name)

    def read_events(self) -> Events:
        """Reads the log, once a run."""
        folder, settings, record = self.run.work / "shards", self.settings, self.record

        def read() -> tuple[EventCounts, Survey]:
            check_unchanged(self.spark, self.log)
            with blaming_the_log(settings.interactions.path):
                rows = read_log(self.spark, self.log, settings.interactions, record.started)
                counts = shard_events(rows, settings.interactions, folder, settings.tables.events_per_task)
            check_unchanged(self.spark, self.log)
            return counts, survey_events(self.spark, Events(folder, counts), record.started)

        counts, survey = self.run.step("events", tuple[EventCounts, Survey], read, [folder])
        record.log_digest = survey.digest
        record.counts |= {key: getattr(counts, key) for key in ("events", "users", "duplicate_rows", "bad_rows")}
        if self.log.has_times:
            record.counts["newest_event"] = survey.newest
        line = f"Read {counts.events:,} events of {counts.users:,} users."
        if counts.duplicate_rows or counts.bad_rows:
            line += f" Left out: {counts.duplicate_rows:,} repeated rows, and {counts.bad_rows:,} with no id or time."
        record.summary.append(line)
        return Events(folder, counts)


def run_job(
    spark: SparkSession,
    settings: Settings,
    name: str,
    sections: set[str],
    body: Callable[[Job], object],
    tables_from: Run | None = None,
    fitted: str | None = None,
) -> Run:
    """Runs `body` in a new run or an unfinished one, unless the same run has finished already, and then publishes it.

    `sections` are those of the settings that decide the result, besides `interactions`. With `backbone` among them, the
    weights are pinned too. `fitted` is the fingerprint of what was fitted for the ranker.
    """
    require_supported(spark)
    callers = spark
    if "recommend" in sections:
        sections = {*sections, "items"}
        check_sizes(settings.recommend)
        if settings.recommend.exclude_seen:
            settings = settings.model_copy(update={"interactions": remembering_old_events(settings.interactions)})
    with redacting(settings), job_settings(spark, settings) as spark, ExitStack() as stack:
        settings, frames = register_frames(spark, settings)
        copier = stack.enter_context(Copier(spark, settings))
        if settings.output.format == "delta":
            require_delta(spark)
        output = Output(path_for(spark, settings.output.path))
        weights, model = _pin_model(spark, settings) if "backbone" in sections and settings.backbone else (None, {})
        model |= {"fitted": fitted} if fitted else {}
        decisive = settings.model_dump(mode="json", include={"interactions", *sections}, exclude=_PACE)
        if settings.output.run_id:  # a retry is not pinned anew, so other rows would get the first attempt's result
            decisive |= {setting: fingerprint_rows(frame) for setting, frame in frames.items()}
        definition = fingerprint([name, version("cape-spark"), decisive, model])

        def pin() -> Pinned:
            log, inputs = _pin_inputs(spark, settings, sections)
            inputs |= copier.fingerprints() if "recommend" in sections else {}
            inputs |= model | ({"tables": tables_from.record.token} if tables_from else {})
            source = tables_from.record.run_id if tables_from else None
            return Pinned(inputs, source, log.is_repeatable, reads_clock(settings.interactions))

        def work(run: Run) -> None:
            record, series = run.record, fingerprint(output.root.uri)
            cache = Cache(record.token, settings.cache.path, series, time() * (count_holders(output.leases) == 1))
            log, copies = TypeAdapter(LogPin).validate_python(record.inputs["log"]), copier.copy(run)
            try:
                body(Job(spark, settings, run, log, weights, output, cache, copies))
            finally:
                cache.clear()
            # The same events in rewritten files, or tables that were counted from them again, are no new input.
            others = {key: value for key, value in record.inputs.items() if key not in ("log", "tables")}
            tables = tables_from.record.origins[-1:] or tables_from.record.token if tables_from else None
            record.origins.append(fingerprint([definition, others, record.log_digest, tables]))

        run = carry_out(spark, settings, output, name, definition, pin, work)
    run.spark = callers
    return run


def _pin_model(spark: SparkSession, settings: Settings) -> tuple[PinnedCheckpoint, dict[str, Any]]:
    backbone = settings.backbone
    assert backbone
    weights = pin_checkpoint(backbone.path, path_for(spark, backbone.path), settings.cache.path)
    check_checkpoint(backbone, weights.folder())
    semantic_ids = fingerprint_table(path_for(spark, backbone.semantic_ids), "backbone.semantic_ids")
    return weights, {"weights": weights.fingerprint, "semantic_ids": semantic_ids}


def _pin_inputs(spark: SparkSession, settings: Settings, sections: set[str]) -> tuple[LogPin, dict[str, Any]]:
    with blaming_the_log(settings.interactions.path):
        log = pin_log(spark, settings.interactions)
    if settings.checks.max_age_hours and not log.has_times:
        raise InputError("checks.max_age_hours needs times, and this log has none.")
    inputs: dict[str, Any] = {"log": asdict(log)}
    if "train" in sections and (path := settings.train.embeddings):
        inputs["embeddings"] = fingerprint_table(path_for(spark, path), "train.embeddings")
    return log, inputs
