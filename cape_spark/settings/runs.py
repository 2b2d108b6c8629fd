"""The settings of a run's life: checks, cache and output."""

from typing import Literal

from pydantic import Field

from cape_spark.settings.section import Location, Section, Share

RUN_ID = r"[A-Za-z0-9][\w.+=-]*"


class CheckSettings(Section):
    min_id_match: Share = 0.5
    """The share of ids that the log must have in common with the semantic IDs, the tables and `recommend.eligible`."""
    pairing: bool = True
    """Whether to test first, on a sample, that the model, its semantic IDs and the log's ids belong together."""
    tuning: bool = True
    """Whether to refuse settings that were tuned for another model, unless this one has `trained_on = "all"`."""
    min_user_share: Share = 0.5
    """A run is not published if it has fewer users, or lists, than this share of the published run's."""
    min_kept_users: Share = 0.5
    """Nor if less than this share of the users who have a published list would still have one."""
    min_event_share: Share = 0.9
    """Nor if it has fewer events than this share of the published run's."""
    min_item_share: Share = 0.8
    """Nor if it has fewer items, or items that can be recommended, than this share of the published run's."""
    max_popular_rise: Share = 0.1
    """Nor if the share of users who get the popular list has risen by more than this."""
    max_short_rise: Share = 0.1
    """Nor if the share of lists that are short has."""
    max_list_change: Share = 0.6
    """Nor if, with the same model and settings, users with no new event get more than this share of new items."""
    max_pairing_drop: Share = 0.05
    """Nor if real next items beat random ones this much less often with a new model, or three times that without."""
    max_hours_back: float = Field(1, ge=0)
    """Nor if the newest event is more than this much older than the published run's."""
    max_tables_age_days: float = Field(14, ge=0)
    """Nor if the tables end more than this long before the log."""
    max_age_hours: float | None = Field(None, gt=0)
    """Nor if the newest event is older than this."""


class CacheSettings(Section):
    path: str | None = None
    """A local folder on each node for mapped tables and fetched weights; by default the node's temporary folder."""


class OutputSettings(Section):
    path: Location = "out"
    """The folder that holds the runs."""
    format: Literal["parquet", "delta"] = "parquet"
    """`delta` also keeps Delta tables at stable paths."""
    publish: bool = True
    """`false` writes the run and leaves `latest.json` alone."""
    run_id: str | None = Field(None, pattern=f"^{RUN_ID}$", max_length=128)
    """By default from the fingerprints of input, settings and weights."""
    keep_runs: int | None = Field(None, ge=1)
    """How many runs of each job to keep, besides those in use and the one to roll back to; by default all."""
