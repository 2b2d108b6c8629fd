"""The settings of a run's life: checks, cache and output."""

from typing import Literal

from pydantic import Field

from cape_spark.settings.section import Location, Section, Share


class CheckSettings(Section):
    min_id_match: Share = 0.5
    """The share of the log's items, or of the semantic-ID file's if it has fewer, that both must know."""
    pairing: bool = True
    """Whether to test first, on a sample, that the model scores real next items clearly above random ones."""
    min_user_share: Share = 0.5
    """A run is not published if it has fewer users than this share of the published run's."""
    max_popular_rise: Share = 0.1
    """Nor if the share of users who get the popular list has risen by more than this."""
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
    run_id: str | None = Field(None, pattern=r"^[A-Za-z0-9][\w.+=-]{0,127}$")
    """By default from the fingerprints of input, settings and weights."""
    keep_runs: int | None = Field(None, ge=1)
    """How many runs of each job to keep, besides those still in use; by default all."""
