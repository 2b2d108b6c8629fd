"""The ranker that the settings name. Importing this module loads no compiler."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from cape_spark.errors import InputError
from cape_spark.log.histories import Requests
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.tables import Tables
from cape_spark.settings.lists import RecommendSettings

if TYPE_CHECKING:
    from cape_spark.ranking.lists import Lists


class Ranker(Protocol):
    def expand(self, requests: Requests, beam: np.ndarray) -> np.ndarray:
        """An `Expander`: the items to add to each beam."""

    def rank(self, requests: Requests, pool: Pool) -> "Lists":
        """The lists, from the beam and the added items once the backbone has scored them."""


def needs_head_neighbors(settings: RecommendSettings) -> bool:
    return settings.ranker == "blend" or settings.cooccurrence_for == "all"


def make_ranker(tables: Tables, recommendable: np.ndarray, settings: RecommendSettings) -> Ranker:
    """`recommendable` is bool [catalog]. Indexes past the tables' last row are tail items with no neighbours."""
    from cape_spark.ranking.blend import Blend
    from cape_spark.ranking.cape import Cape

    if needs_head_neighbors(settings) and tables.sequence_head is None:
        raise InputError(
            'recommend.ranker = "blend" and recommend.cooccurrence_for = "all" read head neighbours, which these '
            "tables lack. Build them again with tables.head_neighbors = true."
        )
    return (Blend if settings.ranker == "blend" else Cape)(tables, recommendable, settings)
