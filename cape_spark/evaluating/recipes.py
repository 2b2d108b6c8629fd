"""The distinct pools. The model runs once for each, however many methods and weights rank it."""

from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from cape_spark.ranking import baselines
from cape_spark.ranking.blend import Blend
from cape_spark.ranking.expansion import Expander, expand_by_users
from cape_spark.ranking.inputs import Inputs

DIVERSE_GROUPS = 5
LIGHTGCN_EVENTS = 500_000
"""LightGCN learns from a sample of users where the log has more training events than this."""


class Kind(Enum):
    BEAM = auto()
    # The beam and an expansion.
    CAPE = auto()
    BLEND = auto()
    HOTTEST = auto()
    RANDOM = auto()
    LIGHTGCN = auto()
    # Searches as wide as the beam and an expansion together.
    WIDE = auto()
    DIVERSE = auto()


class Recipe(NamedTuple):
    kind: Kind
    penalty: float = 0.0
    """Of diverse beam search."""


def expander_for(kind: Kind, context: Inputs) -> Expander:
    tables, recommendable, count = context.tables, context.recommendable, context.settings.expansion
    if kind is Kind.CAPE:
        return partial(expand_by_users, tables, recommendable, count)
    if kind is Kind.BLEND:
        return Blend(tables, recommendable, context.settings).expand
    if kind is Kind.LIGHTGCN:
        from cape_spark.ranking.lightgcn import ItemVectors, nearest_items

        assert context.lightgcn is not None
        model = ItemVectors(*context.lightgcn)
        return partial(nearest_items, model, recommendable[model.items] & (model.items >= tables.head_size), count)
    tail = tables.head_size + np.flatnonzero(recommendable[tables.head_size :])
    if kind is Kind.HOTTEST:
        return partial(baselines.hottest_items, tail, count)
    return partial(baselines.random_items, tail, context.seed, count)
