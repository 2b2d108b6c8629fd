"""What every job does around its own work: pin the inputs, start or resume a run, finish it and publish it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from time import perf_counter
from typing import Any
from uuid import uuid4

from pydantic import TypeAdapter
from pyspark.sql import SparkSession

from cape_spark.backbone.checkpoint import check_checkpoint
from cape_spark.backbone.pinning import PinnedCheckpoint, pin_checkpoint
from cape_spark.errors import InputError
from cape_spark.log.events import EventCounts, Events, shard_events
from cape_spark.log.formats.reading import read_log, reads_clock
from cape_spark.log.pins import LogPin, check_unchanged, pin_log
from cape_spark.runs.output import Output
from cape_spark.runs.publish import conclude
from cape_spark.runs.record import Record, Run
from cape_spark.settings import Settings
from cape_spark.settings.redaction import public_settings
from cape_spark.spark.delta import require_delta
from cape_spark.spark.errors import blaming_the_log
from cape_spark.spark.job_settings import job_settings
from cape_spark.spark.session import path_for
from cape_spark.storage.cache import Cache
from cape_spark.storage.fingerprints import fingerprint, fingerprint_table
from cape_spark.storage.paths import StorePath

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A run in progress. Its body adds to `record` the tables and files that it wrote, counts and summary lines."""

    spark: SparkSession
    settings: Settings
    run: Run
    log: LogPin
    weights: PinnedCheckpoint | None

    @property
    def record(self) -> Record:
        return self.run.record

    @property
    def cache(self) -> Cache:
        return Cache(self.record.token, self.settings.cache.path)

    @property
    def model_fingerprint(self) -> str | None:
        """Of the weights and the semantic IDs together."""
        return fingerprint([self.record.inputs[key] for key in ("weights", "semantic_ids")]) if self.weights else None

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
        folder, settings = self.run.work / "shards", self.settings

        def read() -> EventCounts:
            check_unchanged(self.spark, self.log)
            with blaming_the_log(settings.interactions.path):
                rows = read_log(self.spark, self.log, settings.interactions, self.record.started)
                counts = shard_events(rows, settings.interactions, folder, settings.tables.events_per_task)
            check_unchanged(self.spark, self.log)
            return counts

        counts = self.run.step("events", EventCounts, read, [folder])
        self.record.counts |= {key: getattr(counts, key) for key in ("events", "users", "duplicate_rows", "bad_rows")}
        if self.log.has_times:
            self.record.counts["newest_event"] = counts.newest
        line = f"Read {counts.events:,} events of {counts.users:,} users."
        if counts.duplicate_rows or counts.bad_rows:
            line += f" Left out: {counts.duplicate_rows:,} repeated rows, and {counts.bad_rows:,} with no id or time."
        self.record.summary.append(line)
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
    asked = datetime.now(UTC)
    with job_settings(spark, settings) as spark:
        if settings.output.format == "delta":
            require_delta(spark)
        output = Output(path_for(spark, settings.output.path))
        weights, model = _pin_model(spark, settings) if "backbone" in sections and settings.backbone else (None, {})
        model |= {"fitted": fitted} if fitted else {}
        decisive = settings.model_dump(mode="json", include={"interactions", *sections})
        definition = fingerprint([name, version("cape-spark"), decisive, model])
        run = _named_run(output, settings.output.run_id, definition)
        if run is None:
            log, inputs = _pin_inputs(spark, settings, sections)
            inputs |= model | ({"tables": tables_from.record.token} if tables_from else {})
            stem = f"{name}-{fingerprint([definition, inputs])}"
            record = Record(
                run_id=settings.output.run_id or _default_id(output, stem, log, settings, asked),
                job=name,
                token=uuid4().hex,
                started=asked,
                definition=definition,
                settings=public_settings(settings),
                inputs=inputs,
                tables_from=tables_from.record.run_id if tables_from else None,
            )
            run = output.open_or_start(record)
        # A retry under a given id keeps its clock, so it is as fresh, and as old beside other runs, as it was at first.
        clock = run.record.started if settings.output.run_id else asked
        if run.record.finished:
            logger.info("Run %s has finished already", run.record.run_id)
            run.work.delete()
        else:
            log = TypeAdapter(LogPin).validate_python(run.record.inputs["log"])
            _carry_out(Job(spark, settings, run, log, weights), body)
        conclude(spark, settings, output, run, clock)
    return run


def _carry_out(job: Job, body: Callable[[Job], object]) -> None:
    try:
        body(job)
    except InputError:
        job.run.delete()  # it is pinned to the bad input, which a retry must not be
        raise
    finally:
        job.cache.clear()


def _named_run(output: Output, run_id: str | None, definition: str) -> Run | None:
    run = Run.open(output.folder_of(run_id)) if run_id else None
    if run and run.record.definition != definition:
        raise InputError(
            f"The run {run_id} began as another job, or with other settings or weights. Choose another output.run_id."
        )
    return run


def _default_id(output: Output, stem: str, log: LogPin, settings: Settings, now: datetime) -> str:
    if log.is_repeatable and not reads_clock(settings.interactions):
        return stem
    # The fingerprints do not decide this run's result. It may be resumed on the day that it began, but is not reused.
    unfinished = [run for run in output.runs(f"{stem}-{now:%Y%m%d}") if not run.record.finished]
    return unfinished[-1].record.run_id if unfinished and log.is_repeatable else f"{stem}-{now:%Y%m%dT%H%M%S.%f}"


def _pin_model(spark: SparkSession, settings: Settings) -> tuple[PinnedCheckpoint, dict[str, Any]]:
    backbone = settings.backbone
    assert backbone
    weights = pin_checkpoint(backbone.path, path_for(spark, backbone.path), settings.cache.path)
    check_checkpoint(backbone, weights.folder())
    semantic_ids = fingerprint_table(path_for(spark, backbone.semantic_ids), "backbone.semantic_ids")
    return weights, {"weights": weights.fingerprint, "semantic_ids": semantic_ids}


def _pin_inputs(spark: SparkSession, settings: Settings, sections: set[str]) -> tuple[LogPin, dict[str, Any]]:
    """The log, and the fingerprints of the other tables that move on from night to night."""
    with blaming_the_log(settings.interactions.path):
        log = pin_log(spark, settings.interactions)
    if settings.checks.max_age_hours and not log.has_times:
        raise InputError(f"checks.max_age_hours needs times, and a {log.format} log has none.")
    inputs: dict[str, Any] = {"log": asdict(log)}
    for section, key in (("recommend", "users"), ("recommend", "eligible"), ("train", "embeddings")):
        if section in sections and (path := getattr(getattr(settings, section), key)):
            inputs[key] = fingerprint_table(path_for(spark, path), f"{section}.{key}")
    return log, inputs
