"""What sources and rankers read, beside requests and pools."""

from dataclasses import dataclass
from enum import Flag, auto

import numpy as np

from cape_spark.catalog.trie import Trie
from cape_spark.ranking.tables import Tables
from cape_spark.settings.lists import RecommendSettings


class Needs(Flag):
    """What must be made for a ranker, beyond the tail's U and W."""

    NOTHING = 0
    HEAD = auto()
    """`tables.head_neighbors`."""
    TIMING = auto()
    """`tables.timing`, and each request's past."""
    LIGHTGCN = auto()


@dataclass(frozen=True)
class Inputs:
    tables: Tables
    eligible: np.ndarray
    """bool [catalog]. Indexes past the tables' last row are tail items with no neighbours."""
    settings: RecommendSettings
    trie: Trie | None = None
    seed: int = 0
    lightgcn: tuple[np.ndarray, np.ndarray] | None = None
    """Items and their vectors."""

    @property
    def recommendable(self) -> np.ndarray:
        """Marks the eligible items that the backbone, if there is one, can score."""
        return self.trie.recommendable if self.trie else self.eligible
