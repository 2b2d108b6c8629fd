"""What a ranker declares."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cape_spark.log.histories import Requests
from cape_spark.ranking.caps import capped_lists, depth
from cape_spark.ranking.inputs import Inputs, Needs
from cape_spark.ranking.lists import Lists, top_lists
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.pooling import Recipe
from cape_spark.settings.lists import RecommendSettings

Parameters = Any
"""A ranker's own `NamedTuple` of what tuning chooses. Its fields are settings of `[recommend]`."""


class Scores(NamedTuple):
    """[requests, places]"""

    score: np.ndarray
    cooccurrence: np.ndarray


@dataclass(frozen=True)
class Ranker(ABC):
    settings: RecommendSettings
    has_backbone: bool = True

    choices: ClassVar[tuple[str, ...]] = ("ranker", "lock_first")
    """The settings that `tuned.toml` must keep as they were, beside the parameters."""

    @property
    def name(self) -> str:
        """What `evaluate` measures it as."""
        return self.settings.ranker + "-unlocked" * (not self.settings.lock_first)

    @property
    @abstractmethod
    def about(self) -> str: ...

    @property
    @abstractmethod
    def needs(self) -> Needs: ...

    @property
    @abstractmethod
    def recipe(self) -> Recipe: ...

    @property
    @abstractmethod
    def grid(self) -> Sequence[Parameters]:
        """What tuning tries, in the order in which ties are broken."""

    @abstractmethod
    def scorer(self, inputs: Inputs, requests: Requests, pool: Pool) -> Callable[[Parameters], Scores]:
        """Evidence is looked up once for a pool, and then serves any parameters."""

    def learner(self) -> "Learner | None":
        """What it becomes when it is fitted, if it can be."""
        return None

    def rank(self, inputs: Inputs, requests: Requests, pool: Pool) -> Lists:
        kind = type(self.grid[0])
        scores = self.scorer(inputs, requests, pool)(kind(*(getattr(self.settings, key) for key in kind._fields)))
        ranked = top_lists(pool, *scores, depth(self.settings, pool), self.settings.lock_first)
        return capped_lists(inputs, requests, self.recipe, ranked)


class Learner(Ranker):
    """A ranker that is fitted on the validation pools that hold a target."""

    @abstractmethod
    def features(self, inputs: Inputs, requests: Requests, pool: Pool) -> np.ndarray:
        """float32 [requests, places, features]"""

    @abstractmethod
    def fit(self, features: np.ndarray, held: np.ndarray, hits: np.ndarray, hashes: np.ndarray) -> str:
        """A text that `load` takes. `held` marks the places that hold an item, and `hits` counts their targets."""

    @abstractmethod
    def load(self, text: str, out_of_fold: bool = False) -> "Learner":
        """With `out_of_fold`, a request is scored only by what was fitted without those of its hash."""
