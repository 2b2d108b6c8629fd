"""The co-occurrence tables as flat arrays, which the rankers read through memory maps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Table(NamedTuple):
    """The top N neighbours of each item among the tail, or among the head.

    Row j is `offsets[j]:offsets[j + 1]`, ordered by count, most first, then by index. An index past the last row
    belongs to an item that the tables' log never saw, and has no neighbours. The arrays may be read-only.
    """

    offsets: np.ndarray  # int64 [items + 1]
    neighbors: np.ndarray  # int32
    counts: np.ndarray  # int32
    largest_dropped: np.ndarray  # int32 [items]; 0 where nothing was cut
    total: np.ndarray  # int64 [items]: the row's sum before the cut


@dataclass(frozen=True)
class Tables:
    """Everything that ranking reads. An item is in the tail when its index is at least `head_size`."""

    head_size: int
    events: np.ndarray
    """int64 [items]: each item's event count."""
    user: Table
    """U, tail columns."""
    sequence: Table
    """W, tail columns."""
    user_head: Table | None = None
    """U, head columns; present with `tables.head_neighbors`."""
    sequence_head: Table | None = None
    """W, head columns; present with `tables.head_neighbors`."""
