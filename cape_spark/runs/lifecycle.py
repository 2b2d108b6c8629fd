"""A run from start to end: find or start it under a lease, do what is left of its work, and conclude it."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any
from uuid import uuid4

from pyspark.sql import SparkSession

from cape_spark.errors import InputError
from cape_spark.runs.output import Output, first_of, lease_of
from cape_spark.runs.pruning import clear_abandoned
from cape_spark.runs.publish import conclude
from cape_spark.runs.record import RECORD, WORK, Record, Run
from cape_spark.settings import Settings
from cape_spark.settings.redaction import public_settings
from cape_spark.storage.fingerprints import fingerprint
from cape_spark.storage.leases import holding

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pinned:
    inputs: dict[str, Any]
    tables_from: str | None = None
    is_repeatable: bool = True
    """Whether `inputs` alone decide what is read."""
    reads_clock: bool = False


def carry_out(
    spark: SparkSession,
    settings: Settings,
    output: Output,
    job: str,
    definition: str,
    pin: Callable[[], Pinned],
    work: Callable[[Run], object],
) -> Run:
    """`pin` is called at most once, and not for a retry under a given id, which keeps its first input."""
    asked, pin, given_id = datetime.now(UTC), cache(pin), settings.output.run_id

    def origin() -> str:
        return fingerprint([definition, pin().inputs])

    name = given_id or f"{job}-{origin()}"
    with ExitStack() as stack:
        try:
            lease = stack.enter_context(holding(output.leases, lease_of(name)))
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise InputError(f"output.path: cannot write to {output.root}: {error}") from None
        if settings.output.publish:
            output.mend()
        run, is_taken = _last_run(output, name)
        if run and given_id and run.record.definition != definition:
            raise InputError(
                f"The run {name} began as another job, or with other settings, weights or DataFrames. "
                "Choose another output.run_id."
            )
        is_fixed = bool(given_id) or (pin().is_repeatable and not pin().reads_clock)
        if run is None or not _may_go_on(run, is_fixed, is_fixed or pin().is_repeatable, asked):
            record = Record(
                run_id=name if is_fixed and not is_taken else f"{name}-{asked:%Y%m%dT%H%M%S.%f}",
                job=job,
                token=uuid4().hex,
                started=asked,
                definition=definition,
                settings=public_settings(settings),
                inputs=pin().inputs,
                tables_from=pin().tables_from,
                origins=[origin()] * pin().is_repeatable,
            )
            run = _start(output, record, given_id)
        run.lease = lease
        _clear_abandoned(output, run)
        if run.record.finished:
            logger.info("Run %s has finished already", run.record.run_id)
            run.work.delete()
        else:
            run.record.settings = public_settings(settings)  # a retry may change those that decide no result
            _work_on(run, work)
        conclude(spark, settings, output, run, asked)
        _clear_abandoned(output, run)
    run.lease = None
    return run


def _last_run(output: Output, name: str) -> tuple[Run | None, bool]:
    """The run with this id or its latest repeat, and whether there is any such folder."""
    folders = [own for own in output.folders() if own.name.startswith(name) and first_of(own.name) == first_of(name)]
    folders = [folder for folder in folders if folder.children()]
    return Run.open(folders[-1]) if folders else None, bool(folders)


def _may_go_on(run: Run, is_fixed: bool, is_repeatable: bool, now: datetime) -> bool:
    if not is_fixed:
        # The fingerprints do not decide this run's result. It may be resumed on the day that it began, but not reused.
        return is_repeatable and not run.record.finished and run.record.started.date() == now.date()
    if run.record.finished and not run.is_whole():
        logger.warning("Files of the run %s are missing or cut short, so it is made again", run.record.run_id)
        return False
    return True


def _start(output: Output, record: Record, given_id: str | None) -> Run:
    first = output.folder_of(given_id or first_of(record.run_id))
    names = {file.name for file in first.children()}
    if given_id and names and names.isdisjoint({RECORD, WORK}):
        raise InputError(f"{first} holds files that are not a run's. Choose another output.run_id.")
    if WORK in names and RECORD not in names and Run.open(first) is None:
        # An attempt whose start was never recorded, or is lost, cannot be resumed.
        Run(first, record).delete()
        record.run_id = record.run_id if first.children() else given_id or record.run_id
    run = Run(output.folder_of(record.run_id), record)
    (run.work / "start.json").write_text(record.model_dump_json())
    return run


def _work_on(run: Run, work: Callable[[Run], object]) -> None:
    try:
        work(run)
    except InputError:
        # The attempt is pinned to the bad input, which a retry must not be. Nobody has read it, as it is unfinished.
        run.check_lease()
        if (stored := Run.open(run.folder)) and not stored.record.finished:
            run.delete()
        raise


def _clear_abandoned(output: Output, run: Run) -> None:
    if cleared := clear_abandoned(output, run):
        logger.info("Removed the unfinished %s", ", ".join(cleared))
