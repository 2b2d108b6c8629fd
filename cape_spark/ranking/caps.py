"""`recommend.max_per`: a list takes a ranking's items in order, and passes over those whose value is full.

If the ranking runs out first, best-sellers that fit end the list. So a list is short only if no allowed item fits.
"""

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.compiled import compiled
from cape_spark.log.histories import Requests
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.lists import Lists
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.pooling import Recipe
from cape_spark.ranking.sources.popularity import sales_order
from cape_spark.settings.lists import RecommendSettings
from cape_spark.sorting import is_among


def depth(settings: RecommendSettings, pool: Pool) -> int:
    """How many of a pool's items must be ranked."""
    return max(settings.top_k, pool.items.shape[1]) if settings.max_per else settings.top_k


def capped_items(inputs: Inputs, requests: Requests, recipe: Recipe, ranked: np.ndarray) -> np.ndarray:
    """The lists from items that are ranked to `depth`."""
    return ranked if inputs.attributes is None else _capped(inputs, requests, recipe, ranked)[0]


def capped_lists(inputs: Inputs, requests: Requests, recipe: Recipe, ranked: Lists) -> Lists:
    """A filler has no ℓ, and the score of the item before it."""
    if inputs.attributes is None:
        return ranked
    items, places = _capped(inputs, requests, recipe, ranked.items)
    last = np.maximum(np.maximum.accumulate(places, axis=1), 0)

    def column(values: np.ndarray, of_filler: float | None) -> np.ndarray:
        taken = np.take_along_axis(values, last, 1)
        if of_filler is not None:
            taken[places == PAD] = of_filler
        taken[items == PAD] = 0
        return taken

    return Lists(
        items,
        column(ranked.score, None),
        column(ranked.log_prob, -np.inf),
        column(ranked.cooccurrence, 0),
        column(ranked.origin, Origin.FILLER),
    )


def _capped(inputs: Inputs, requests: Requests, recipe: Recipe, ranked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lists, and each item's place in `ranked`, which is `PAD` for a filler."""
    values, limits = inputs.attributes, inputs.limits
    assert values is not None
    tally = np.zeros(len(values) * len(limits) + 1, np.int32)  # by value; pages that stay untouched cost nothing
    items, places = _take_fitting(ranked, values, limits, tally, inputs.settings.top_k)
    order = sales_order(inputs.tables, recipe.half_life)
    for rows, narrow, batch in inputs.by_segment(requests, np.flatnonzero(items[:, -1] == PAD)):
        enough = items.shape[1] + int(batch.seen.lengths.max())
        fillers = _first_of_each_kind(order, recipe.allowed(narrow), values[:, -1], enough)
        distinct = [np.unique(column) for column in values[fillers, :-1].T]
        room = min(limit * len(own) if PAD not in own else enough for limit, own in zip(limits, distinct, strict=True))
        items[rows] = _fill(items[rows], min(room, items.shape[1]), fillers, batch.seen, values, limits, tally)
    return items, places


@compiled
def _take_fitting(
    ranked: np.ndarray, values: np.ndarray, limits: np.ndarray, tally: np.ndarray, top_k: int
) -> tuple[np.ndarray, np.ndarray]:
    items, places = np.full((len(ranked), top_k), PAD, np.int32), np.full((len(ranked), top_k), PAD, np.int64)
    for request in range(len(ranked)):
        listed = 0
        for place, item in enumerate(ranked[request]):
            if listed < top_k and item != PAD and _fits(values[item], limits, tally):
                items[request, listed], places[request, listed] = item, place
                _count(items[request, listed : listed + 1], values, tally, 1)
                listed += 1
        _count(items[request], values, tally, -1)
    return items, places


@compiled
def _first_of_each_kind(order: np.ndarray, allowed: np.ndarray, kinds: np.ndarray, enough: int) -> np.ndarray:
    """The allowed items in order, but no more with equal values than one list could take or pass over."""
    found, size, taken = np.empty(len(allowed), np.int32), 0, np.zeros(len(allowed), np.int32)
    for place in range(len(allowed)):
        item = order[place] if place < len(order) else place
        if allowed[item] and taken[kinds[item]] < enough:
            taken[kinds[item]] += 1
            found[size] = item
            size += 1
    return found[:size]


@compiled
def _fill(
    items: np.ndarray,
    room: int,
    fillers: np.ndarray,
    seen: Ragged,
    values: np.ndarray,
    limits: np.ndarray,
    tally: np.ndarray,
) -> np.ndarray:
    """No list can be longer than `room`, and knowing that spares it a walk through all fillers."""
    for request, own in enumerate(items):
        barred, listed = seen.values[seen.offsets[request] : seen.offsets[request + 1]], (own != PAD).sum()
        _count(own, values, tally, 1)
        for item in fillers:
            if listed >= room:
                break
            if _fits(values[item], limits, tally) and item not in own and not is_among(item, barred):
                own[listed] = item
                _count(own[listed : listed + 1], values, tally, 1)
                listed += 1
        _count(own, values, tally, -1)
    return items


@compiled(inline="always")
def _fits(own: np.ndarray, limits: np.ndarray, tally: np.ndarray) -> bool:
    fits = True
    for column, limit in enumerate(limits):
        fits &= own[column] == PAD or tally[own[column]] < limit
    return fits


@compiled
def _count(items: np.ndarray, values: np.ndarray, tally: np.ndarray, step: int) -> None:
    for item in items:
        for column in range(values.shape[1] - 1 if item != PAD else 0):
            tally[values[item, column]] += step  # `PAD` counts in the last place, which nothing reads
