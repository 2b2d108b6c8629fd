"""Makes a finished run the one that readers see: after the checks, or on an operator's word."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from pyspark.sql import SparkSession

from cape_spark.errors import CheckError, InputError
from cape_spark.log.moments import to_datetime
from cape_spark.ranking.tables import ITEMS
from cape_spark.runs.delta import publish_to_delta
from cape_spark.runs.output import Output
from cape_spark.runs.pruning import prune
from cape_spark.runs.record import RECOMMENDATIONS, Record, Run
from cape_spark.settings import Settings
from cape_spark.settings.runs import CheckSettings
from cape_spark.spark.session import path_for

logger = logging.getLogger(__name__)


def publish(spark: SparkSession, settings: Settings, run_id: str) -> Run:
    """Promotes or rolls back to any finished run."""
    output = Output(path_for(spark, settings.output.path))
    run = output.finished_run(run_id)
    if _would_narrow(run, output):
        raise InputError(f"The run {run_id} is for some users only (recommend.users), and cannot replace one for all.")
    for reason in run.record.failed_checks:
        logger.warning("Publishing a run that failed a check: %s", reason)
    _switch_to(spark, settings, output, run)
    return run


def conclude(spark: SparkSession, settings: Settings, output: Output, run: Run, clock: datetime) -> None:
    """Finishes a run whose tables are all written, publishes it if it may be, and prunes old runs."""
    record = run.record
    failed = list(_failed_checks(record, output, settings.checks, clock))
    if not record.finished:
        record.failed_checks = failed
        run.finish(datetime.now(UTC))
    written = ", ".join([*record.tables, *record.files, "run.json"])
    logger.info("%s", "\n".join([*record.summary, f"Wrote {written} to {run.folder}"]))
    if not settings.output.publish:
        logger.info("Not published, as output.publish is false. `cape publish %s` would.", record.run_id)
    elif _would_narrow(run, output):
        logger.info("Not published: a run for some users never replaces one for all.")
    elif any(other.record.started > clock for other in filter(None, map(output.published_run, record.tables))):
        logger.info("Not published, as a later run has been. `cape publish %s` would.", record.run_id)
    elif failed:
        raise CheckError(f"The run {record.run_id} is kept but not published. {' '.join(failed)}")
    else:
        _switch_to(spark, settings, output, run)
        if settings.output.keep_runs and (
            pruned := prune(output, record.job, settings.output.keep_runs, datetime.now(UTC))
        ):
            logger.info("Pruned %s", ", ".join(pruned))


def _switch_to(spark: SparkSession, settings: Settings, output: Output, run: Run) -> None:
    run.check_whole()
    if settings.output.format == "delta":
        for table in publish_to_delta(spark, run, output.root / "delta"):
            logger.info("Updated the Delta table %s", table)
    output.point_to(run)
    logger.info("Published %s in %s", run.record.run_id, output.root / "latest.json")


def _is_partial(record: Record) -> bool:
    return RECOMMENDATIONS in record.tables and record.settings["recommend"]["users"] is not None


def _would_narrow(run: Run, output: Output) -> bool:
    published = output.published_run(RECOMMENDATIONS) if _is_partial(run.record) else None
    return published is not None and not _is_partial(published.record)


def _failed_checks(record: Record, output: Output, checks: CheckSettings, clock: datetime) -> Iterator[str]:
    """They read only the record, so a finished run passes or fails anew under other limits without being made again."""
    table = next((table for table in (RECOMMENDATIONS, ITEMS) if table in record.tables), None)
    if table is None:
        return
    counts = record.counts
    for fault, lists in counts.get("faulty_lists", {}).items():
        yield f"{lists:,} lists {fault}. No setting accepts that, though `cape publish` overrides it."
    if checks.max_age_hours and "newest_event" in counts:
        age = (clock - to_datetime(counts["newest_event"])) / timedelta(hours=1)
        if age > checks.max_age_hours:
            yield f"The newest event is {age:,.1f} hours old; a higher checks.max_age_hours would accept that."
    published = output.published_run(table)
    if published is None or _is_partial(record) or _is_partial(published.record):
        return
    before = published.record.counts
    if counts["users"] < checks.min_user_share * before["users"]:
        yield (
            f"It has {counts['users']:,} users, down from {before['users']:,}; "
            "a lower checks.min_user_share would accept that."
        )
    if table == RECOMMENDATIONS:
        now, then = (found["popular_lists"] / found["lists"] for found in (counts, before))
        if now - then > checks.max_popular_rise:
            yield (
                f"{now:.1%} of its users get the popular list, up from {then:.1%}; "
                "a higher checks.max_popular_rise would accept that."
            )
