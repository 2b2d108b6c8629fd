"""What the methods read, beside requests and pools."""

from dataclasses import dataclass

import numpy as np

from cape_spark.arrays import Ragged
from cape_spark.ranking.tables import Tables
from cape_spark.settings.lists import RecommendSettings


@dataclass(frozen=True)
class Inputs:
    tables: Tables
    """Counted from training events alone."""
    recommendable: np.ndarray
    semantic_id: np.ndarray
    """int32 [catalog]: equal for items that share an ID."""
    tokens: Ragged
    """Each item's semantic ID."""
    settings: RecommendSettings
    seed: int = 0
    lightgcn: tuple[np.ndarray, np.ndarray] | None = None
    """Items and their vectors, where a method needs them."""
