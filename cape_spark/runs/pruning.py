"""Removes old runs."""

from datetime import datetime, timedelta

from cape_spark.runs.output import Output

ABANDONED_AFTER = timedelta(days=7)


def prune(output: Output, job: str, keep: int, now: datetime) -> list[str]:
    """Deletes all but the job's `keep` newest finished runs, and its abandoned ones, and returns their ids.

    A run stays while it is published, or while a run that stays has read or is reading its tables. Runs that failed a
    check are counted apart, so that a row of bad nights cannot push out the runs that one would roll back to.
    """
    runs = output.runs()
    own = [run for run in runs if run.record.job == job]
    old = [run for run in own if not run.record.finished and now - run.record.started > ABANDONED_AFTER]
    for failed in (False, True):
        old += [run for run in own if run.record.finished and bool(run.record.failed_checks) == failed][:-keep]
    doomed = {run.record.run_id: run for run in old}
    for run_id in output.published_ids().values():
        doomed.pop(run_id, None)
    for run_id in [run.record.tables_from or "" for run in runs if run.record.run_id not in doomed]:
        doomed.pop(run_id, None)
    for run in doomed.values():
        run.delete()
    return list(doomed)
