"""Whether the tuning fits the model, and when it is time to retrain, audit or retune."""

from collections.abc import Iterator
from datetime import timedelta

from cape_spark.errors import InputError
from cape_spark.log.moments import Clock, to_ticks
from cape_spark.recommending.reach import Reach
from cape_spark.runs.job import Job
from cape_spark.runs.record import Record

_MOST_WITHOUT_ID, _OLDEST_MODEL_DAYS = 0.05, 28
_LEAST_MASS_KEPT = 0.5
_OLDEST_ADVICE = timedelta(days=90)


def check_tuning(job: Job) -> None:
    """A model that saw every event cannot be tuned on them, so it takes the tuning of one that did not."""
    backbone, settings = job.settings.backbone, job.settings
    if _is_tuned_for_another(job) and settings.checks.tuning and not (backbone and backbone.trained_on == "all"):
        raise InputError(
            f"The settings were tuned by {settings.recommend.tuned_by or '`cape evaluate`'} for another model, or for "
            "other semantic IDs. Tune this one with `cape evaluate`, or set checks.tuning = false."
        )


def what_is_due(job: Job, reach: Reach, tables: Record) -> Iterator[str]:
    backbone, settings, record = job.settings.backbone, job.settings.recommend, job.record
    newest = record.measures.newest_event or 0
    clock = Clock.of(newest, job.settings.interactions.time_zone)
    if reach.recent_without_semantic_id > _MOST_WITHOUT_ID:
        yield f"Retraining is due: {reach.recent_without_semantic_id:.1%} of recent events have no semantic ID."
    elif backbone and backbone.trained_until is not None and clock.has_dates:
        until = to_ticks(backbone.trained_until, newest, clock.zone)
        if newest - until > _OLDEST_MODEL_DAYS * 86_400 * clock.ticks_per_second:
            yield f"Retraining is due: the model saw no event since {clock.show(until)}."

    audit = job.output.published_run("audit")
    kept = min((cut.mass_kept / cut.mass for cut in tables.measures.truncation.values() if cut.mass), default=1)
    if audit and record.started - audit.record.started > _OLDEST_ADVICE:
        yield f"`cape audit` is due: the last was on {audit.record.started:%Y-%m-%d}."
    elif not audit and kept < _LEAST_MASS_KEPT:
        yield f"`cape audit` is due: tables.top_n keeps only {kept:.0%} of a table's count mass."

    tuning = _tuning_run(job)
    if not settings.tuned_by:
        yield f"The weight {settings.weight:g} is untuned. `cape evaluate` chooses one for your data."
    elif tuning and record.started - tuning.started > _OLDEST_ADVICE:
        yield f"Retuning with `cape evaluate` is due: the last was on {tuning.started:%Y-%m-%d}."
    elif _is_tuned_for_another(job):
        yield f"This model itself is untuned: {settings.tuned_by or '`cape evaluate`'} chose the settings for another."


def _is_tuned_for_another(job: Job) -> bool:
    tuned_for = job.settings.recommend.tuned_for
    if tuned_for is None and (tuning := _tuning_run(job)):  # a file may name only its run
        tuned_for = tuning.model_fingerprint
    return bool(tuned_for and job.model_fingerprint and tuned_for != job.model_fingerprint)


def _tuning_run(job: Job) -> Record | None:
    run = job.output.run_if_finished(job.settings.recommend.tuned_by or "")
    return run.record if run else None
