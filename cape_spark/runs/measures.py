"""What later runs decide by, as typed readings of a record's `counts` and `settings`. An older run may lack any."""

from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field


def _at(*path: str, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasPath(*path))


class KeptMass(BaseModel, frozen=True):
    mass_kept: int
    mass: int


class Measures(BaseModel, frozen=True):
    events: int | None = None
    users: int | None = None
    newest_event: float | None = None
    """On the log's own scale, and no stray."""
    items: int | None = None
    head_items: int = 0
    truncation: dict[str, KeptMass] = {}
    pool_width: int = 1
    """The most items that one request's pool can hold."""
    segments: int = 0

    lists: int | None = None
    popular_lists: int = 0
    short_lists: int = 0
    faulty_lists: dict[str, int] = {}
    recommendable_items: int | None = Field(
        None, validation_alias=AliasChoices("recommendable_items", AliasPath("catalog", "recommendable_items"))
    )
    events_in_tables: float | None = None
    """The share of the log's events whose item the tables know."""
    eligible_known: float | None = None
    """The share of `recommend.eligible`, or of the catalog if it is smaller, that both know."""
    tables_newest_event: float | None = None
    next_item_wins: float | None = _at("pairing", "random_items")
    scoring: str | None = _at("reuse", "scoring")
    """Of a run that kept its pools: the fingerprint of all that decides them, besides the log."""
    night: int = _at("reuse", "night", default=0)

    kept_now: float | None = None
    """Of an audit: the share that `tables.top_n` keeps."""
    held_out: dict[str, str | int | float] = {}
    """Of a trained model: the settings that say what it saw."""


class Choices(BaseModel, frozen=True):
    users: str | None = _at("recommend", "users")
    lock_first: bool = _at("recommend", "lock_first", default=True)
    tuned_by: str | None = _at("recommend", "tuned_by")
    head_neighbors: bool = _at("tables", "head_neighbors", default=False)
    timing: bool = _at("tables", "timing", default=False)
    hold_out: bool = _at("train", "hold_out", default=True)
    publish: bool = _at("output", "publish", default=True)
    run_id: str | None = _at("output", "run_id")
    time_zone: str = _at("interactions", "time_zone", default="UTC")
