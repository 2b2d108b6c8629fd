"""What the backbone and the rankers know of the users in a batch."""

from dataclasses import dataclass

import numpy as np

from cape_spark.arrays import Ragged


@dataclass(frozen=True)
class Requests:
    """A batch of requests for a list. Items are named by index."""

    history: np.ndarray
    """int32 [requests, recommend.history]: the last events, oldest first, with `PAD` on the left."""
    seen: Ragged
    """int32, distinct and ascending: the items that may not be listed. Rows are empty without `exclude_seen`."""

    def __len__(self) -> int:
        return len(self.history)

    def take(self, rows: np.ndarray) -> "Requests":
        return Requests(self.history[rows], self.seen.take(rows))
