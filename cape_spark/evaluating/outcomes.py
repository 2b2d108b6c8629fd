"""How some variants of the methods fare on a chunk of requests, as arrays that add up over chunks."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.evaluating.methods import Lister, Method
from cape_spark.evaluating.metrics import Groups, gains_of, ranks_of
from cape_spark.log.chunks import Chunk, Targets
from cape_spark.ranking.caps import capped_items
from cape_spark.ranking.exposure import add_exposures, exposure_of
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.pooling import Recipe
from cape_spark.ranking.rankers.ranker import Parameters

Outcomes = dict[str, np.ndarray]
"""`sizes` from `Groups.sizes`; each variant's `Groups.moments` as `own`, and less each reference's as `over/METHOD`;
and any `exposure/VARIANT/RUN`."""


class Variant(NamedTuple):
    method: str
    parameters: Parameters


def target_ranks(inputs: Inputs, items: np.ndarray, rows: np.ndarray, targets: Targets) -> np.ndarray:
    """`ranks_of` for every target, where `items` has a row for each of these requests. The others' targets miss."""
    semantic_id = inputs.trie.semantic_id if inputs.trie else np.broadcast_to(np.int32(PAD), len(inputs.eligible))
    ranks, (own, places) = np.zeros((2, len(targets.items)), np.int64), targets.of(rows)
    ranks[:, own] = ranks_of(items, places, targets.items[own], semantic_id)
    return ranks


def can_hit(inputs: Inputs, targets: Targets, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Whether each row of items holds a target of its request, or an item with a target's semantic ID."""
    return np.isin(rows, targets.owners[target_ranks(inputs, items, rows, targets)[1] > 0])


def score_chunk(
    inputs: Inputs,
    methods: Mapping[str, Method],
    variants: Sequence[Variant],
    references: Sequence[Variant],
    chunk: Chunk,
    pools: Mapping[Recipe, Pool],
    with_exposure: bool,
) -> Outcomes:
    """Without exposure or fillers, a request is ranked only if its pool holds a target: the rest miss anyway."""
    requests, targets, everyone = chunk.requests, chunk.targets, np.arange(len(chunk.requests))
    groups = Groups(chunk.users[targets.owners], targets.items, inputs.tables.head_size, len(inputs.tables.events))

    @cache
    def in_play(recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
        """The rows to rank, and whether each target is in its pool."""
        ranks = target_ranks(inputs, pools[recipe].items, everyone, targets)
        return everyone if with_exposure or inputs.settings.max_per else np.unique(targets.owners[ranks[1] > 0]), ranks[
            0
        ] > 0

    @cache
    def lister(name: str, recipe: Recipe) -> Lister:
        rows = in_play(recipe)[0]
        return methods[name].ranking(inputs, requests.take(rows), pools[recipe].take(rows))

    def measure(name: str, parameters: Parameters) -> tuple[np.ndarray, list[np.ndarray]]:
        recipe = methods[name].recipe(parameters)
        (rows, in_pool), runs = in_play(recipe), lister(name, recipe)(parameters)
        if inputs.settings.max_per:
            runs = [capped_items(inputs, requests, recipe, run) for run in runs]
        gains = [gains_of(target_ranks(inputs, run, rows, targets), in_pool, inputs.settings.top_k) for run in runs]
        return np.mean(gains, axis=0), runs

    others = {"own": 0} | {f"over/{reference.method}": measure(*reference)[0] for reference in references}
    outcomes: Outcomes = {"sizes": groups.sizes()}
    moments = []
    for number, variant in enumerate(variants):
        gains, runs = measure(*variant)
        moments.append([groups.moments(gains - other) for other in others.values()])
        if with_exposure:
            outcomes |= {f"exposure/{number}/{run}": exposure_of(lists) for run, lists in enumerate(runs)}
    return outcomes | dict(zip(others, np.swapaxes(np.array(moments), 0, 1), strict=True))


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
