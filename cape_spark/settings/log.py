"""The settings that say where the log and the items' attributes are, and how to read them."""

from typing import Annotated, Literal
from zoneinfo import available_timezones

from pydantic import Field, field_validator

from cape_spark.settings.section import Location, Section

LogFormat = Literal["parquet", "delta", "table", "csv", "tsv", "jsonl", "sequences", "minionerec"]
ColumnName = Annotated[str, Field(min_length=1)]


class InteractionSettings(Section):
    path: Location
    """The log: a file, a folder, a glob, or `table://NAME` for a table or a view in Spark's catalog."""
    format: LogFormat | None = None
    """By default from the path."""
    user: ColumnName = "user_id"
    """The user's column."""
    item: ColumnName = "item_id"
    """The item's column."""
    time: str = "timestamp"
    """The time's column, or `""` for a log that has only an order: that of `order`, or else of its file's rows."""
    order: ColumnName | None = None
    """A column of numbers, such as an invoice's line, that orders a user's simultaneous events."""
    sequence: ColumnName | None = None
    """A column, such as a visit's id, across whose values W does not count."""
    time_format: str | None = None
    """A Spark datetime pattern such as `dd/MM/yyyy HH:mm`, for times that are ambiguous or unusual."""
    time_zone: str = "UTC"
    """The zone of times that name none."""
    filter: str | None = None
    """A SQL condition that picks the events that count. It can use `event_time`, the time as a timestamp."""
    seen_filter: str | None = None
    """A SQL condition that picks the events that count as seen; by default `filter` less its limits on age."""
    separator: str | None = Field(None, min_length=1, max_length=8)
    """What stands between a CSV file's fields; by default taken from its first lines."""
    columns: list[str] | None = None
    """The names of the columns of a CSV file that has no header."""
    options: dict[str, str | bool | int] = Field({})
    """Passed to Spark's reader."""
    max_bad_share: float = Field(0.0, ge=0, lt=1)
    """The share of rows that may be malformed, or lack an id or a sound time. They are left out and counted."""

    @property
    def names_time(self) -> bool:
        """Two columns are the user and the item."""
        return bool(self.time) and len(self.columns or ()) != 2

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in available_timezones():
            raise ValueError("expected a name such as Europe/Paris")
        return zone


class ItemSettings(Section):
    path: Location | None = None
    """A table of `item_id` and any attributes. `cape show` prints those in a column `title`."""
