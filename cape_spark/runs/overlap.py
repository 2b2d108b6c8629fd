"""Refuses to measure a backbone on events that it was trained on."""

from cape_spark.errors import InputError
from cape_spark.log.events import Events
from cape_spark.log.moments import to_ticks
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.runs.job import Job
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.paths import StorePath

UNCHECKED = (
    "The settings do not say what the backbone was trained on. If it saw the held-out events, its hit rates are too "
    "high and the weight is mistuned. Set backbone.trained_on or backbone.trained_until to have this checked."
)


def check_overlap(job: Job, events: Events, split: Split) -> list[str]:
    """Raises if the backbone saw held-out events. Returns a note for the report if the settings cannot tell."""
    if (backbone := job.settings.backbone) is None:
        return []
    trained_on, until = backbone.trained_on, None if not job.log.has_times else backbone.trained_until
    # A time split's cut-offs move as the log grows, so a date says more than its name does.
    if trained_on == split.name and (until is None or split.name != "time"):
        return []
    if until is not None:
        ticks = to_ticks(until, events.counts.newest, job.settings.interactions.time_zone)
        if seen := _held_out_before(job, events, split, ticks):
            raise InputError(
                f'{seen:,} events that the "{split.name}" split holds out are older than backbone.trained_until '
                f"({split.clock.show(ticks)}), so the backbone may have seen them. Use the split that it was trained "
                'for, or evaluate.split = "time" with an evaluate.validation_start from that time on.'
            )
        return []
    if trained_on is None:
        return [UNCHECKED]
    fix = "Train one with events held out" if trained_on == "all" else f'Set evaluate.split = "{trained_on}"'
    raise InputError(
        f'backbone.trained_on is "{trained_on}", so the backbone saw events that the "{split.name}" split holds out. '
        f"{fix}."
    )


def _held_out_before(job: Job, events: Events, split: Split, ticks: float) -> int:
    def count(file: StorePath) -> int:
        shard = Shard.read(file)
        return int((shard.counted & ~split.events(shard, Role.TRAIN) & (shard.times < ticks)).sum())

    return sum(run_tasks(job.spark, "Checking for overlap", count, events.shards))
