"""The tasks for one held-out split: make each chunk's pools, fit on them, rank and measure them, and sum up."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.backbone.stage import ModelStage
from cape_spark.evaluating.funnel import Diagnosis, Funnel, count_funnel, count_shared_first_codes
from cape_spark.evaluating.methods import Method
from cape_spark.evaluating.metrics import Metric, main_cutoff
from cape_spark.evaluating.outcomes import Outcomes, Variant, can_hit, merge_outcomes, score_chunk, target_ranks
from cape_spark.evaluating.results import exposure_metrics
from cape_spark.log.chunks import Chunk, Targets
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.pooling import Recipe, Search, make_pools, scored_count
from cape_spark.ranking.rankers.ranker import Learner
from cape_spark.ranking.tables import Tables
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.paths import StorePath

if TYPE_CHECKING:
    from cape_spark.backbone.engine import Beams

FEWEST_HITS, MOST_POOLS = 200, 10_000
"""A ranker is fitted only if its pools hold so many targets, and on at most so many pools."""
_FEWEST_POOLS = 50


class SplitResult(NamedTuple):
    """What reaches the driver. Its size follows the number of variants alone."""

    outcomes: Outcomes
    exposure: list[Metric]
    diagnosis: Diagnosis | None
    pool_seconds: float
    ranking_seconds: float
    """Summed over tasks: all the work after the model's."""


@dataclass(frozen=True)
class SplitTasks:
    stage: ModelStage
    tables: Callable[[], Tables]
    lightgcn: StorePath | None
    seed: int
    recipes: Sequence[Recipe]
    is_test: bool
    """The test split alone gets exposure and the diagnosis."""
    chunks: list[StorePath]
    requests: int
    work: StorePath

    @property
    def pools(self) -> StorePath:
        return self.work / "pools"

    def make_pools(self, number: int) -> None:
        chunk, inputs = Chunk.read(self.chunks[number]), self._inputs()
        # A pool that lacks its targets misses however it is ranked, so tuning need not have its added items scored.
        wanted = None if self.is_test or inputs.settings.max_per else partial(can_hit, inputs, chunk.targets)
        saved, start = {"lost_at": np.ones(len(chunk.targets.items), np.int32)}, perf_counter()
        for search in dict.fromkeys(recipe.search for recipe in self.recipes):
            recipes = [recipe for recipe in self.recipes if recipe.search == search]
            batches = self.stage.search(chunk.requests, scored_count(recipes), *search) if search else ()
            if self.is_test and search == Search():
                batches = _tracing(batches, chunk.targets, saved["lost_at"])
            for recipe, pool in zip(recipes, make_pools(inputs, chunk.requests, recipes, batches, wanted), strict=True):
                saved |= {f"{field}/{self.recipes.index(recipe)}": values for field, values in pool._asdict().items()}
        write_bundle(self.pools / str(number), saved | {"seconds": np.array([perf_counter() - start])})

    def describe(self, learners: Mapping[str, Learner], number: int) -> None:
        """Saves each learner's examples: pools that hold a target, as many as this chunk may have among the first."""
        chunk, inputs, (pools, _) = Chunk.read(self.chunks[number]), self._inputs(), self._read_pools(number)
        everyone, hashes = np.arange(len(chunk.requests)), chunk.requests.hashes()
        for name, learner in learners.items():
            pool = pools[learner.recipe]
            places = target_ranks(inputs, pool.items, everyone, chunk.targets)[0]
            hits = np.zeros(pool.items.shape, np.float32)
            np.add.at(hits, (chunk.targets.owners[places > 0], places[places > 0] - 1), 1)
            rows = np.flatnonzero(hits.any(axis=1) & ~pool.is_fallback)
            rows = rows[np.argsort(hashes[rows])][: 2 * MOST_POOLS * len(everyone) // self.requests + _FEWEST_POOLS]
            features = learner.features(inputs, chunk.requests.take(rows), pool.take(rows))
            examples = {"features": features, "held": pool.items[rows] != PAD, "hits": hits[rows]}
            write_bundle(self.work / f"examples-{name}-{number}", examples | {"hashes": hashes[rows]})

    def fit(self, learners: Mapping[str, Learner], name: str) -> str | None:
        """On the examples with the lowest hashes, in an order that does not depend on the chunks."""
        parts = [read_bundle(self.work / f"examples-{name}-{number}") for number in range(len(self.chunks))]
        hashes = np.concatenate([part["hashes"] for part in parts])
        signs = np.concatenate([part["hits"] @ np.sqrt(np.arange(2, part["hits"].shape[1] + 2)) for part in parts])
        order = np.lexsort([signs, hashes])[:MOST_POOLS]
        features, held, hits = (_stacked([part[key] for part in parts], order) for key in ("features", "held", "hits"))
        if hits.sum() < FEWEST_HITS or len(np.unique(hashes)) < _FEWEST_POOLS:
            return None
        return learners[name].fit(features, held, hits, hashes[order])

    def measure(
        self, methods: Mapping[str, Method], variants: Sequence[Variant], references: Sequence[Variant], number: int
    ) -> None:
        chunk, inputs, start = Chunk.read(self.chunks[number]), self._inputs(), perf_counter()
        pools, saved = self._read_pools(number)
        outcomes = score_chunk(inputs, methods, variants, references, chunk, pools, self.is_test)
        if self.is_test and inputs.trie:
            k = main_cutoff(inputs.settings.top_k)
            funnel, pruned = count_funnel(inputs, chunk.requests, chunk.targets, pools[Recipe()], k)
            levels = np.bincount(saved["lost_at"][pruned], minlength=inputs.trie.depth + 1)[1:]
            outcomes |= {"funnel": np.array(funnel), "pruned_by_level": levels}
        outcomes["seconds"] = np.append(saved["seconds"], perf_counter() - start)
        write_bundle(self.work / f"outcomes-{number}", outcomes)

    def sum_up(self, methods: Mapping[str, Method], variants: Sequence[Variant]) -> SplitResult:
        inputs, diagnosis = self._inputs(), None
        merged = merge_outcomes(read_bundle(self.work / f"outcomes-{number}") for number in range(len(self.chunks)))
        if self.is_test and inputs.trie:
            first_codes = count_shared_first_codes(inputs.trie.tokens, inputs.tables.head_size)
            diagnosis = Diagnosis(Funnel(*merged["funnel"].tolist()), merged["pruned_by_level"].tolist(), first_codes)
        small = {name: array for name, array in merged.items() if not name.startswith("exposure/")}
        return SplitResult(
            small, exposure_metrics(inputs, merged, methods, variants), diagnosis, *merged["seconds"].tolist()
        )

    def _inputs(self) -> Inputs:
        catalog, vectors = self.stage.catalog(), None
        if self.lightgcn:
            saved = read_bundle(self.stage.cache.local(self.lightgcn))
            vectors = saved["items"], saved["vectors"]
        return replace(Inputs.of(self.tables(), catalog, self.stage.recommend), seed=self.seed, lightgcn=vectors)

    def _read_pools(self, number: int) -> tuple[dict[Recipe, Pool], dict[str, np.ndarray]]:
        saved = read_bundle(self.pools / str(number))
        pools = (Pool(*(saved[f"{field}/{place}"] for field in Pool._fields)) for place in range(len(self.recipes)))
        return dict(zip(self.recipes, pools, strict=True)), saved


def _tracing(batches: Iterable["Beams"], targets: Targets, lost_at: np.ndarray) -> Iterator["Beams"]:
    """Notes the level at which each target left its beam."""
    for beams in batches:
        own, places = targets.of(beams.rows)
        lost_at[own] = beams.lost_at(places, targets.items[own])
        yield beams


def _stacked(parts: Sequence[np.ndarray], order: np.ndarray) -> np.ndarray:
    """These rows of the parts laid end to end, with zeros where a part has fewer places than the widest."""
    stacked = np.zeros((len(order), max(part.shape[1] for part in parts), *parts[0].shape[2:]), parts[0].dtype)
    start = 0
    for part in parts:
        own = np.flatnonzero((order >= start) & (order < start + len(part)))
        stacked[own, : part.shape[1]] = part[order[own] - start]
        start += len(part)
    return stacked
