"""How some variants of the methods fare on a chunk of requests, as arrays that add up over chunks."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cape_spark.evaluating.methods import Method
from cape_spark.evaluating.metrics import Groups, gains_of, ranks_of
from cape_spark.evaluating.rankings import Lister
from cape_spark.evaluating.recipes import Kind, Recipe
from cape_spark.evaluating.targets import Targets
from cape_spark.evaluating.tuning import Parameters
from cape_spark.log.histories import Requests
from cape_spark.ranking.exposure import add_exposures, exposure_of
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.lists import backbone_items
from cape_spark.ranking.pool import Pool

Outcomes = dict[str, np.ndarray]
"""`sizes` from `Groups.sizes`; `own` and `paired`, each variant's `Groups.moments`; any `exposure/VARIANT/RUN`."""


class Variant(NamedTuple):
    method: str
    weights: Parameters


def score_chunk(
    context: Inputs,
    methods: Mapping[str, Method],
    variants: Sequence[Variant],
    requests: Requests,
    targets: Targets,
    pools: Mapping[Recipe, Pool],
    with_exposure: bool,
) -> Outcomes:
    """Without exposure, only the requests whose pools hold their targets are ranked: the rest miss at any weight."""
    top_k, semantic_id = context.settings.top_k, context.semantic_id
    groups = Groups(targets.users, targets.items, context.tables.head_size, len(context.tables.events))
    beam = pools[Recipe(Kind.BEAM)]
    beam_ranks = ranks_of(beam.items, targets.items, semantic_id)
    backbone = gains_of(ranks_of(backbone_items(beam, top_k), targets.items, semantic_id), beam_ranks[0] > 0, top_k)

    @cache
    def in_play(recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
        """The rows to rank, and whether the pool holds each one's target."""
        ranks = ranks_of(pools[recipe].items, targets.items, semantic_id)
        rows = np.flatnonzero(with_exposure | (ranks[1] > 0) | (beam_ranks[1] > 0))
        return rows, ranks[0, rows] > 0

    @cache
    def lister(name: str, recipe: Recipe) -> Lister:
        rows = in_play(recipe)[0]
        return methods[name].ranking(context, requests.take(rows), pools[recipe].take(rows))

    outcomes, own, paired = {"sizes": groups.sizes()}, [], []
    for number, (name, weights) in enumerate(variants):
        recipe = methods[name].recipe(weights)
        rows, in_pool = in_play(recipe)
        runs = lister(name, recipe)(weights)
        gains = np.mean([gains_of(ranks_of(run, targets.items[rows], semantic_id), in_pool, top_k) for run in runs], 0)
        own.append(groups.moments(rows, gains))
        paired.append(groups.moments(rows, gains - backbone[rows]))
        if with_exposure:
            outcomes |= {f"exposure/{number}/{run}": exposure_of(lists) for run, lists in enumerate(runs)}
    return outcomes | {"own": np.array(own), "paired": np.array(paired)}


def merge_outcomes(chunks: Iterable[Outcomes]) -> Outcomes:
    """It holds one chunk at a time. Arrays that the caller put beside those of `score_chunk` are added up too."""
    merged: Outcomes = {}
    for chunk in chunks:
        for name, array in chunk.items():
            if name not in merged:
                merged[name] = array
            elif name.startswith("exposure/"):
                merged[name] = add_exposures([merged[name], array])
            else:
                merged[name] = merged[name] + array
    return merged
