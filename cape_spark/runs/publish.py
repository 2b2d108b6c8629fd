"""Makes a finished run the one that readers see: after the checks, or on an operator's word."""

import logging
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from cape_spark.errors import CheckError, InputError
from cape_spark.ranking.tables import ITEMS
from cape_spark.runs.backbones import BACKBONE
from cape_spark.runs.checks import failed_checks, list_change
from cape_spark.runs.delta import publish_to_delta
from cape_spark.runs.output import History, Output
from cape_spark.runs.pruning import prune
from cape_spark.runs.record import RECOMMENDATIONS, RECORD, Record, Run
from cape_spark.settings import Settings
from cape_spark.spark.session import path_for
from cape_spark.storage.leases import Lease

_MOST_WITHDRAWN = 1000

logger = logging.getLogger(__name__)


def publish(spark: SparkSession, settings: Settings, run_id: str) -> Run:
    """Promotes or rolls back to any finished run."""
    return publish_by_hand(spark, settings, Output(path_for(spark, settings.output.path)), run_id)


def publish_by_hand(spark: SparkSession, settings: Settings, output: Output, run_id: str) -> Run:
    output.finished_run(run_id)  # before the lease, which would make a mistyped folder
    output.mend()
    with output.publishing() as lease:
        run = output.finished_run(run_id)
        record, run.spark = run.record, spark
        if not run.is_whole():
            raise InputError(
                f"Files of the run {run_id} are missing or cut short. Publish another, or run its job again."
            )
        if _would_narrow(record, output):
            raise InputError(
                f"The run {run_id} is for some users only (recommend.users), and cannot replace one for all."
            )
        for reason in record.failed_checks:
            logger.warning("Publishing a run that failed a check: %s", reason)
        history = output.history()
        rivals = [other.record for other in output.runs() if not set(other.record.tables).isdisjoint(record.tables)]
        if run_id in history.published:
            rolled_back = {other.run_id for other in rivals} & set(history.published[history.published.index(run_id) :])
            history.published = [other for other in history.published if other not in rolled_back]
        origins = dict.fromkeys([*history.withdrawn, *(origin for other in rivals for origin in other.origins)])
        history.withdrawn = [origin for origin in origins if origin not in record.origins][-_MOST_WITHDRAWN:]
        _switch_to(spark, settings, output, run, history, lease)
    return run


def conclude(spark: SparkSession, settings: Settings, output: Output, run: Run, asked: datetime) -> None:
    """Finishes a run whose tables are all written, publishes it if it may be, and prunes old runs."""
    record = run.record
    with output.publishing() as lease:
        history = output.history()
        tables, lists = (_replaced(record, output, table) for table in (ITEMS, RECOMMENDATIONS))
        # A retry under a given id keeps its clock, so it is as fresh as it was at first.
        clock, is_gated = (
            record.started if settings.output.run_id else asked,
            {ITEMS, RECOMMENDATIONS} & {*record.tables},
        )
        failed = failed_checks(record, tables, lists, settings.checks, clock) if is_gated else []
        if not record.finished:
            if lists and (change := list_change(record, lists)) is not None:
                record.counts["list_change"] = change
            record.failed_checks = failed
            run.finish(datetime.now(UTC))
        written = ", ".join([*record.tables, *record.files, RECORD])
        logger.info("%s", "\n".join([*record.summary, f"Wrote {written} to {run.folder}"]))

        if reason := _reason_to_hold(record, settings, output, clock):
            logger.warning("Not published, as %s.", reason)
            return
        if not failed and set(record.origins).isdisjoint(history.withdrawn):
            _switch_to(spark, settings, output, run, history, lease)
        elif not failed:
            logger.warning(
                "Not published, as another run was published by hand, and this one has no input that is new since. "
                "`cape publish %s` would.",
                record.run_id,
            )
        if pruned := prune(output, run, settings):
            logger.info("Pruned %s", ", ".join(pruned))
        if failed:
            raise CheckError(f"The run {record.run_id} is kept but not published. {' '.join(failed)}")


def is_model_served(output: Output) -> bool:
    """Whether the published backbone was trained for serving, or made the published lists."""
    model, lists = output.published_run(BACKBONE), output.published_run(RECOMMENDATIONS)
    return bool(model and (not model.record.is_held_out or (lists and model.record.run_id in lists.record.runs_used)))


def _replaced(record: Record, output: Output, table: str) -> Record | None:
    return next((run.record for run in output.published_runs(table)), None) if table in record.tables else None


def _reason_to_hold(record: Record, settings: Settings, output: Output, clock: datetime) -> str | None:
    """Why a run that may be sound is not for readers."""
    by_hand = f"`cape publish {record.run_id}` would"
    if not settings.output.publish:
        return f"output.publish is false. {by_hand}"
    if _would_narrow(record, output):
        return "a run for some users never replaces one for all"
    published = output.published_ids()
    if all(published.get(table) == record.run_id for table in record.tables):
        return None
    if record.is_held_out and is_model_served(output):
        return f"a model with events held out never replaces one that is served. {by_hand}"
    one_of_each = {published[table]: table for table in record.tables if table in published}.values()
    for other in (run.record for run in map(output.published_run, one_of_each) if run):
        # To go back to earlier settings on the same events is not to go back a night.
        if other.started > (clock if other.log_digest == record.log_digest else record.started):
            return f"a later run has been. {by_hand}"
    return None


def _would_narrow(record: Record, output: Output) -> bool:
    published = _replaced(record, output, RECOMMENDATIONS) if record.is_partial else None
    return published is not None and not published.is_partial


def _switch_to(
    spark: SparkSession, settings: Settings, output: Output, run: Run, history: History, lease: Lease
) -> None:
    if settings.output.format == "delta":
        lease.check()
        for table in publish_to_delta(spark, run, output.root / "delta"):
            logger.info("Updated the Delta table %s", table)
    lease.check()
    run_id, there = run.record.run_id, {folder.name for folder in output.folders()}
    history.published = [*(other for other in history.published if other != run_id and other in there), run_id]
    output.write_history(history)
    output.point_to(run)
    logger.info("Published %s in %s", run_id, output.root / "latest.json")
