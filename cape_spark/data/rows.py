"""What every log format is turned into on its way to the shards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum

import pyarrow as pa
from pyspark.sql import DataFrame


class Role(IntEnum):
    """What an event is for."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    CONTEXT = 3
    """Held out but no target: it only serves in later histories."""


@dataclass(frozen=True)
class LogRows:
    """A frame, and the function that turns one partition of it into batches of events.

    A batch has `user`, `item` and `time`, which are null in a bad row, and may have `sequence`, `counted`, `seen`,
    `role` (a `Role`) and `as_written` (a bad row's text, for the message).
    """

    frame: DataFrame
    to_events: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]] = iter
    expected_events: int | None = None
    """A guess that sizes the shards, where it is cheaper than counting the frame."""
