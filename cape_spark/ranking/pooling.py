"""From beams and candidate sources to scored pools."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import NamedTuple, Protocol

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.log.histories import Requests
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.lists import by_log_prob
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.sources.popularity import USUAL_HALF_LIFE, best_sellers

Propose = Callable[[Inputs, Requests, np.ndarray, int], np.ndarray]
"""From a batch, the items that its pools hold already and a count, to int32 [requests, count] more, best first.

Both are padded with `PAD`. The new items are recommendable, and neither seen nor held.
"""


class Source(NamedTuple):
    origin: Origin
    propose: Propose
    most: int
    scored: bool = True
    """Whether the backbone scores its items."""


class Search(NamedTuple):
    width: int | None = None
    """By default `recommend.beam_width`."""
    groups: int = 1
    penalty: float = 0.0


class Recipe(NamedTuple):
    """What a pool is made of. The model runs once for each distinct search, however many recipes build on it."""

    sources: tuple[Source, ...] = ()
    search: Search | None = Search()
    standalone: bool = False
    """Whether its ranker can do without ℓ, and so takes items with no semantic ID and requests with no beam."""
    most: int | None = None
    """The pool keeps only so many items, those of the earlier sources."""

    def allowed(self, inputs: Inputs) -> np.ndarray:
        return inputs.eligible if self.standalone else inputs.recommendable

    @property
    def half_life(self) -> float:
        """Of the best-sellers that it falls back on."""
        return USUAL_HALF_LIFE if self.standalone else np.inf

    def fallback(self, inputs: Inputs, requests: Requests) -> np.ndarray:
        """The lists for requests of one segment that nothing is known of."""
        nothing = np.empty((len(requests), 0), np.int32)
        return best_sellers(_as_seen_by(self, inputs), requests, nothing, inputs.settings.top_k, self.half_life)


class Beams(Protocol):
    """The backbone's beams for some rows of a batch of requests, all of one segment."""

    rows: np.ndarray
    items: np.ndarray

    def score(self, items: np.ndarray) -> np.ndarray: ...


@dataclass
class ScoredBeams:
    """Beams of an earlier night, for one recipe, with what its scored sources proposed then and ℓ of both."""

    rows: np.ndarray
    items: np.ndarray
    added: np.ndarray
    log_probs: np.ndarray
    """For the places of `items`, and then those of `added`."""

    def score(self, items: np.ndarray) -> np.ndarray:
        return self.log_probs


def scored_count(recipes: Iterable[Recipe]) -> int:
    """The most items that these recipes have the backbone score for a request, besides its beam."""
    return sum(source.most for recipe in recipes for source in recipe.sources if source.scored)


def make_pools(
    inputs: Inputs,
    requests: Requests,
    recipes: Sequence[Recipe],
    batches: Iterable[Beams],
    wanted: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> list[Pool]:
    """A pool for each recipe, all on the beams of one search.

    `wanted` tells from some rows and their candidates which are worth scoring; the others keep their beam alone.
    """
    parts: list[list[tuple[np.ndarray, Pool]]] = [[] for _ in recipes]
    without_beam = np.ones(len(requests), bool)
    for beams in batches:
        without_beam[beams.rows] = False
        batch = requests.take(beams.rows)
        pools = _on_beams(inputs.of_segment(batch), batch, recipes, beams, wanted) if len(batch) else []
        for own, pool in zip(parts, pools, strict=False):
            own.append((beams.rows, pool))

    is_known = ((requests.history != PAD) & (requests.history < len(inputs.tables.events))).any(axis=1)
    for own, recipe in zip(parts, recipes, strict=True):
        has_sources = is_known & recipe.standalone
        for rows, narrow, batch in inputs.by_segment(requests, np.flatnonzero(without_beam & has_sources)):
            added = _propose(narrow, batch, recipe, np.empty((len(rows), 0), np.int32))
            origins = (source.origin for source in recipe.sources)
            own.append((rows, Pool.side_by_side(list(map(Pool.of, added, origins)))))
        for rows, narrow, batch in inputs.by_segment(requests, np.flatnonzero(without_beam & ~has_sources)):
            own.append((rows, Pool.of(recipe.fallback(narrow, batch), Origin.POPULAR, 0)))
    pools = [Pool.gathered(len(requests), own) for own in parts]
    return [pool.first(recipe.most) if recipe.most else pool for pool, recipe in zip(pools, recipes, strict=True)]


def _on_beams(
    inputs: Inputs,
    requests: Requests,
    recipes: Sequence[Recipe],
    beams: Beams,
    wanted: Callable[[np.ndarray, np.ndarray], np.ndarray] | None,
) -> list[Pool]:
    kept = beams.added if isinstance(beams, ScoredBeams) else None
    added = [_propose(inputs, requests, recipe, beams.items, kept) for recipe in recipes]
    for own in added if wanted else ():
        is_spared = ~wanted(beams.rows, np.hstack([beams.items, *own]))  # type: ignore[misc]
        for items in own:
            items[is_spared] = PAD
    paired = [list(zip(recipe.sources, own, strict=True)) for recipe, own in zip(recipes, added, strict=True)]
    scored = [beams.items, *(items for own in paired for source, items in own if source.scored)]
    ends = np.cumsum([items.shape[1] for items in scored])
    log_probs = iter(np.split(beams.score(np.hstack(scored)), ends[:-1], axis=1))

    items, beam_log_probs = by_log_prob(beams.items, next(log_probs))
    beam = Pool.of(items, Origin.BEAM, beam_log_probs)

    def part(source: Source, items: np.ndarray) -> Pool:
        return Pool.of(items, source.origin, next(log_probs) if source.scored else -np.inf)

    return [Pool.side_by_side([beam, *starmap(part, own)]) for own in paired]


def _propose(
    inputs: Inputs, requests: Requests, recipe: Recipe, beam: np.ndarray, kept: np.ndarray | None = None
) -> list[np.ndarray]:
    """`kept` stands in for the scored sources, as new items of theirs would need the model."""
    inputs, held = _as_seen_by(recipe, inputs), [beam]
    for source in recipe.sources:
        if kept is None or not source.scored:
            held.append(source.propose(inputs, requests, np.hstack(held), source.most))
            continue
        items, kept = np.split(kept, [source.most], axis=1)
        for earlier in held[1:]:
            items = np.where((items[:, :, None] == earlier[:, None]).any(axis=2), PAD, items)
        held.append(items)
    return held[1:]


def _as_seen_by(recipe: Recipe, inputs: Inputs) -> Inputs:
    return replace(inputs, trie=None) if recipe.standalone else inputs
