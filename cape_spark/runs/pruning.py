"""Removes old runs. Nothing else deletes a finished one."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from itertools import islice

from cape_spark.runs.output import Output, group_of, lease_of
from cape_spark.runs.record import WORK, Run, runs_named_in
from cape_spark.settings import Settings
from cape_spark.settings.redaction import public_settings
from cape_spark.storage.leases import holding_if_free

ABANDONED_AFTER = timedelta(days=7)


def prune(output: Output, newest: Run, settings: Settings) -> list[str]:
    """Deletes all but the `output.keep_runs` newest finished runs of the job, and returns their ids.

    Trials and runs that failed a check are each counted apart, so that they cannot push out those that were served.
    """
    if not (keep := settings.output.keep_runs):
        return []
    runs, published = output.runs(), output.history().published
    kinds = defaultdict(list)
    for run in runs:
        if (record := run.record).job == newest.record.job and record.finished:
            kinds[record.run_id in published or ("failed" if record.failed_checks else "trial")].append(run)
    old = {run.record.run_id: run for kind in kinds.values() for run in kind[:-keep]}

    spared = {newest.record.run_id, *output.published_ids().values(), *_rollback_targets(output)}
    for record in [run.record for run in runs if run.record.run_id in spared or run.record.run_id not in old]:
        spared |= record.runs_used
    spared |= runs_named_in([public_settings(settings), settings.arguments]) | {settings.recommend.tuned_by or ""}
    return [run_id for run_id, run in old.items() if run_id not in spared and _clear(output, run, newest)]


def clear_abandoned(output: Output, own: Run) -> list[str]:
    """Deletes the working files that nobody will come back to, whatever `output.keep_runs` is.

    Those are a finished run's, a week old, or of an earlier attempt at `own` on input that has since moved on.
    """
    cleared, now = [], datetime.now(UTC)
    for folder in output.folders():
        if folder != own.folder and (folder / WORK).exists() and (run := Run.open_if_known(folder)):
            record = run.record
            is_overtaken = (
                own.record.finished
                and not (own.record.failed_checks or record.choices.run_id)
                and record.definition == own.record.definition
                and record.started < own.record.started
            )
            if record.finished:
                run.work.delete()
            elif (is_overtaken or now - record.started > ABANDONED_AFTER) and _clear(output, run, own):
                cleared.append(record.run_id)
    return cleared


def _rollback_targets(output: Output) -> Iterator[str]:
    """For each published table, the last whole run that was published before it."""
    published = output.published_ids()
    for table, current in published.items():
        earlier = (run for run in output.published_runs(table) if run.record.run_id != current)
        yield from islice((run.record.run_id for run in earlier if run.is_whole(group_of(run, table))), 1)


def _clear(output: Output, run: Run, own: Run) -> bool:
    """Unless another command has the run, or has changed it since it was read."""
    name = lease_of(run.record.run_id)
    with nullcontext(True) if name == lease_of(own.record.run_id) else holding_if_free(output.leases, name) as is_free:
        if is_free and Run.open(run.folder) == run:
            run.delete()
            return True
    return False
