"""The scored pool: what the sources and the model leave behind, and all that the rankers need of them."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD


class Origin(IntEnum):
    """How an item entered the pool. The lower-case names are the `source` column's values."""

    BEAM = 0
    COOCCURRENCE = 1
    POPULAR = 2
    BEST_SELLER = 3
    PAST = 4
    FILLER = 5
    """In no pool: it ends a list that `recommend.max_per` left short."""


class Pool(NamedTuple):
    """Each request's candidates, as [requests, places] arrays.

    The beam's items come first, by ℓ and then by index, so column 0 is the backbone's first item; each source's follow
    them. Unused places may lie anywhere and hold `PAD`. ℓ is -inf there, and where the backbone gave none. A request
    that nothing is known of has the fallback list instead, in order, with ℓ = 0.
    """

    items: np.ndarray  # int32
    log_prob: np.ndarray  # float32
    origin: np.ndarray  # int8

    @staticmethod
    def of(items: np.ndarray, origin: Origin, log_prob: np.ndarray | float = -np.inf) -> "Pool":
        log_probs = np.full(items.shape, log_prob, np.float32)
        np.putmask(log_probs, items == PAD, -np.inf)
        return Pool(items, log_probs, np.full(items.shape, origin, np.int8))

    @staticmethod
    def side_by_side(parts: Sequence["Pool"]) -> "Pool":
        return Pool(*map(np.hstack, zip(*parts, strict=True)))

    @staticmethod
    def gathered(count: int, parts: Sequence[tuple[np.ndarray, "Pool"]]) -> "Pool":
        """The pool of `count` requests, from pools for some of their rows."""
        width = max((part.items.shape[1] for _, part in parts), default=1)
        unused = (np.int32(PAD), np.float32(-np.inf), np.int8(Origin.BEAM))
        pool = Pool(*(np.full((count, width), value) for value in unused))
        for rows, part in parts:
            for whole, values in zip(pool, part, strict=True):
                whole[rows, : values.shape[1]] = values
        return pool

    @property
    def is_fallback(self) -> np.ndarray:
        return self.origin[:, 0] == Origin.POPULAR

    @property
    def has_beam(self) -> np.ndarray:
        return (self.origin[:, 0] == Origin.BEAM) & (self.items[:, 0] != PAD)

    def take(self, rows: np.ndarray) -> "Pool":
        return Pool(self.items[rows], self.log_prob[rows], self.origin[rows])

    def first(self, count: int) -> "Pool":
        """Each request's first so many items, with no gaps between them."""
        places = np.argsort(self.items == PAD, axis=1, kind="stable")[:, :count]
        return Pool(*(np.take_along_axis(values, places, 1) for values in self))

    def beam(self) -> "Pool":
        """The same pool without what the other sources added."""
        added = (self.origin != Origin.BEAM) & (self.origin != Origin.POPULAR)
        return Pool(np.where(added, PAD, self.items), np.where(added, -np.inf, self.log_prob), self.origin)
