"""What every log format is turned into on its way to the shards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
from pyspark.sql import DataFrame

from cape_spark.log.pins import LogPin


@dataclass(frozen=True)
class LogRows:
    """A frame, and the function that turns one partition of it into batches of events.

    A batch has `user`, `item` and `time`, which are null in a bad row, and may have `order`, `sequence`,
    `counted`, `seen` and `role` (a `Role`).
    """

    frame: DataFrame
    bad_rows: DataFrame | None
    """From `only_bad`. It is read only to give examples."""
    to_events: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]
    expected_events: int | None
    """A guess that sizes the shards, where it is cheaper than counting the frame."""
    clock: datetime | None = None
    """What no event can be later than, if the log has times."""
    parquet: LogPin | None = None
    """The frame's files, if they are Parquet that is read with no options."""
