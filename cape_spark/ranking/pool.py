"""The scored pool: what the model leaves behind, and all that the rankers need of it."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cape_spark.arrays import PAD


class Source(IntEnum):
    """How an item entered the pool. The lower-case names are the `source` column's values."""

    BEAM = 0
    COOCCURRENCE = 1
    POPULAR = 2


@dataclass(frozen=True)
class Pool:
    """Each request's candidates, as [requests, places] arrays.

    The beam's items come first, by ℓ and then by index, so column 0 is the backbone's first item; the expansion follows
    them. Unused places may lie anywhere after column 0 and hold `PAD` and -inf. A request with no usable history has
    the most popular items instead, in order, with ℓ = 0.
    """

    items: np.ndarray  # int32
    log_prob: np.ndarray  # float32
    source: np.ndarray  # int8

    def take(self, rows: np.ndarray) -> "Pool":
        return Pool(self.items[rows], self.log_prob[rows], self.source[rows])

    def beam(self) -> "Pool":
        """The same pool without its expansion."""
        added = self.source == Source.COOCCURRENCE
        return Pool(np.where(added, PAD, self.items), np.where(added, -np.inf, self.log_prob), self.source)
