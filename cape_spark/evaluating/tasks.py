"""The task that scores one chunk of held-out requests, and the one that sums a split's chunks up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.backbone.stage import ModelStage
from cape_spark.evaluating.funnel import Diagnosis, Funnel, count_funnel, count_shared_first_codes
from cape_spark.evaluating.methods import Method
from cape_spark.evaluating.metrics import Metric, main_cutoff, ranks_of
from cape_spark.evaluating.outcomes import Outcomes, Variant, merge_outcomes, score_chunk
from cape_spark.evaluating.recipes import DIVERSE_GROUPS, Kind, Recipe, expander_for
from cape_spark.evaluating.results import exposure_metrics
from cape_spark.evaluating.targets import Targets
from cape_spark.log.chunks import Chunk
from cape_spark.log.histories import Requests
from cape_spark.ranking.expansion import Expander
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.tables import Tables
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.paths import StorePath


class SplitResult(NamedTuple):
    """What reaches the driver. Its size follows the number of variants alone."""

    outcomes: Outcomes
    exposure: list[Metric]
    diagnosis: Diagnosis | None
    pool_seconds: float
    ranking_seconds: float
    """Summed over tasks: all the work after the model's."""


@dataclass(frozen=True)
class SplitScorer:
    stage: ModelStage
    tables: Callable[[], Tables]
    lightgcn: StorePath | None
    seed: int
    methods: Mapping[str, Method]
    variants: Sequence[Variant]
    is_test: bool
    """The test split alone gets exposure and the diagnosis."""
    chunks: list[StorePath]
    receipts: StorePath

    def score(self, number: int) -> None:
        chunk, context = Chunk.read(self.chunks[number]), self._context()
        requests, targets = chunk.requests, Targets(chunk.targets, chunk.is_repeat, chunk.users)
        self.stage.engine()  # loading is not part of making the pools
        start = perf_counter()
        pools, lost_at = self._pools(context, requests, targets.items)
        pooled = perf_counter()
        outcomes = score_chunk(context, self.methods, self.variants, requests, targets, pools, self.is_test)
        if self.is_test:
            beam, k = pools[Recipe(Kind.BEAM)], main_cutoff(context.settings.top_k)
            funnel, pruned = count_funnel(context.tables, context.recommendable, requests, targets, beam, k)
            levels = np.bincount(lost_at[pruned], minlength=self.stage.catalog().trie.depth + 1)[1:]
            outcomes |= {"funnel": np.array(funnel), "pruned_by_level": levels}
        outcomes["seconds"] = np.array([pooled - start, perf_counter() - pooled])
        write_bundle(self.receipts / str(number), outcomes)

    def sum_up(self, split: str) -> SplitResult:
        context, start = self._context(), perf_counter()
        head_size, top_k = context.tables.head_size, context.settings.top_k
        merged = merge_outcomes(read_bundle(self.receipts / str(number)) for number in range(len(self.chunks)))
        exposure = exposure_metrics(split, merged, self.variants, top_k, head_size, context.recommendable)
        diagnosis = None
        if self.is_test:
            first_codes = count_shared_first_codes(context.tokens, head_size)
            diagnosis = Diagnosis(Funnel(*merged["funnel"].tolist()), merged["pruned_by_level"].tolist(), first_codes)
        pool_seconds, ranking_seconds = merged["seconds"].tolist()
        small = {name: merged[name] for name in ("sizes", "own", "paired")}
        return SplitResult(small, exposure, diagnosis, pool_seconds, ranking_seconds + perf_counter() - start)

    def _context(self) -> Inputs:
        trie, vectors = self.stage.catalog().trie, None
        if self.lightgcn:
            saved = read_bundle(self.stage.cache.local(self.lightgcn))
            vectors = saved["items"], saved["vectors"]
        settings = self.stage.recommend
        return Inputs(self.tables(), trie.recommendable, trie.semantic_id, trie.tokens, settings, self.seed, vectors)

    def _pools(self, context: Inputs, requests: Requests, targets: np.ndarray) -> tuple[dict[Recipe, Pool], np.ndarray]:
        """One search serves the beam and all its expansions. Each wider search is another."""
        engine, settings = self.stage.engine(), context.settings
        recipes = dict.fromkeys(self.methods[name].recipe(weights) for name, weights in self.variants)
        expanded = [recipe for recipe in recipes if recipe.kind not in (Kind.BEAM, Kind.WIDE, Kind.DIVERSE)]
        expanders = [expander_for(recipe.kind, context) for recipe in expanded]
        if not self.is_test:
            requests = _Targeted(requests.history, requests.seen, targets)
            expanders = [_only_where_it_can_hit(expand, context.semantic_id) for expand in expanders]
        found, lost_at = engine.trace(requests, expanders, targets)
        pools = dict(zip(expanded, found, strict=True)) | {Recipe(Kind.BEAM): found[0].beam()}
        for recipe in recipes.keys() - pools.keys():
            groups = DIVERSE_GROUPS if recipe.kind is Kind.DIVERSE else 1
            width = settings.beam_width + settings.expansion
            (pools[recipe],) = engine.pools(requests, width=width, groups=groups, penalty=recipe.penalty)
        return pools, lost_at


@dataclass(frozen=True)
class _Targeted(Requests):
    """Requests whose targets follow them into the engine's batches."""

    targets: np.ndarray

    def take(self, rows: np.ndarray) -> "_Targeted":
        return _Targeted(self.history[rows], self.seen.take(rows), self.targets[rows])


def _only_where_it_can_hit(expand: Expander, semantic_id: np.ndarray) -> Expander:
    """A pool that lacks its target misses however it is ranked, so tuning need not have its added items scored."""

    def sparing(requests: Requests, beam: np.ndarray) -> np.ndarray:
        assert isinstance(requests, _Targeted)
        added = expand(requests, beam)
        can_hit = ranks_of(np.hstack([beam, added]), requests.targets, semantic_id)[1] > 0
        return np.where(can_hit[:, None], added, PAD)

    return sparing
