"""What sources and rankers read, beside requests and pools."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import TYPE_CHECKING

import numpy as np

from cape_spark.catalog.labels import Segments
from cape_spark.catalog.trie import Trie
from cape_spark.log.histories import Requests
from cape_spark.ranking.tables import Tables
from cape_spark.settings.lists import RecommendSettings

if TYPE_CHECKING:
    from cape_spark.catalog.catalog import Catalog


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
    segments: Segments | None = None
    attributes: np.ndarray | None = None
    """`Catalog.attributes`"""

    @staticmethod
    def of(tables: Tables, catalog: "Catalog", settings: RecommendSettings) -> "Inputs":
        _, eligible, trie, segments, attributes = catalog
        return Inputs(tables, eligible, settings, trie, segments=segments, attributes=attributes)

    def of_segment(self, requests: Requests) -> "Inputs":
        """With only the items that these requests, which share a segment, may list. The trie's nodes stay whole."""
        if requests.segments is None:
            return self
        assert self.segments
        eligible = np.zeros(len(self.eligible), bool)
        eligible[self.segments.items(requests.segments[0])] = True
        trie = self.trie and self.trie._replace(recommendable=eligible & self.trie.recommendable)
        return replace(self, eligible=eligible, trie=trie)

    def by_segment(
        self, requests: Requests, rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, "Inputs", Requests]]:
        """For each segment among these rows, by default all: its rows, its inputs and its requests."""
        for own in requests.by_segment(rows):
            batch = requests if len(own) == len(requests) else requests.take(own)
            yield own, self.of_segment(batch), batch

    @property
    def limits(self) -> np.ndarray:
        """`recommend.max_per`, in step with the columns of `attributes`."""
        return np.array([limit for _, limit in sorted(self.settings.max_per.items())])

    @property
    def recommendable(self) -> np.ndarray:
        """Marks the eligible items that the backbone, if there is one, can score."""
        return self.trie.recommendable if self.trie else self.eligible
