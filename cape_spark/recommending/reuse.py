"""`recommend.reuse_nights`: a user whose prompt is unchanged keeps what the model scored on an earlier night."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from importlib.metadata import version
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD, Ragged, shared_count
from cape_spark.backbone.stage import ModelStage
from cape_spark.log.chunks import Chunk
from cape_spark.log.histories import Requests
from cape_spark.log.ids import IdLookup, hash_as_text
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.pooling import Beams, Recipe, ScoredBeams, make_pools, scored_count
from cape_spark.ranking.rankers.ranker import Ranker
from cape_spark.recommending.stored_pools import POOLS, Part, Scored, read_index
from cape_spark.runs.job import Job
from cape_spark.runs.record import RECOMMENDATIONS
from cape_spark.storage.fingerprints import fingerprint
from cape_spark.storage.paths import StorePath

LEAST_LEFT = 0.8
"""A pool is too thin once less than this share of it may be listed, or its beam cannot fill a list."""
_USUAL_NIGHTS = 14
_SCORING = {
    "backbone": {"prompt", "separator", "suffix", "softmax", "dtype", "plugin"},
    "recommend": {"ranker", "history", "beam_width", "expansion", "top_k", "exclude_seen"},
}


class ReuseCounts(NamedTuple):
    reused: int
    thin: int
    compared: int
    """Users whose turn it was, and who had a pool that could have been reused."""
    compared_items: int
    items_kept: int
    """Of their fresh lists' items, those that the reused lists would have held too."""

    def metrics(self, lists: int) -> dict[str, float]:
        found = {"reused_share": self.reused / lists, "thin_pools": self.thin, "reuse_compared_lists": self.compared}
        return found | ({"reuse_items_kept": self.items_kept / self.compared_items} if self.compared_items else {})


@dataclass(frozen=True)
class Reuse:
    nights: int
    night: int
    """Counts up from run to run, and faster if days pass between them."""
    earlier: StorePath
    parts: list[Part]

    def make_pools(
        self, stage: ModelStage, ranker: Ranker, inputs: Inputs, chunk: Chunk
    ) -> tuple[Pool, Scored, ReuseCounts]:
        """Tonight's pools, and what to store."""
        requests, recipe, lookup, keys = chunk.requests, ranker.recipe, stage.lookup(), chunk.keys
        assert keys is not None
        added = scored_count([recipe])
        nothing = np.empty((len(keys), 0))
        scored = Scored(keys, _prompts(requests, lookup), np.zeros(len(keys), np.int32), nothing, nothing)
        scored = scored.filled_from(self.earlier, self.parts, lookup)

        left = _still_allowed(inputs, requests, recipe, scored.items)
        stored, remaining = (np.count_nonzero(items != PAD, axis=1) for items in (scored.items, left))
        beam_sizes = np.count_nonzero(left[:, added:] != PAD, axis=1)
        is_usable = (remaining >= LEAST_LEFT * stored) & (beam_sizes >= inputs.settings.top_k)
        turns = (keys % np.uint64(self.nights)).astype(np.int64)
        is_due = (self.night + turns) // self.nights > (scored.night + turns) // self.nights
        fresh, usable = np.flatnonzero(is_due | ~is_usable), np.flatnonzero(is_usable)

        log_probs, batch = np.where(left == PAD, -np.inf, scored.log_probs), requests.take(usable)
        kept_beams = (
            ScoredBeams(rows, left[own, added:], left[own, :added], np.roll(log_probs[own], -added, axis=1))
            for rows, own in ((rows, usable[rows]) for rows in batch.by_segment())
        )
        (kept,) = make_pools(inputs, batch, [recipe], kept_beams)
        batch, records = requests.take(fresh), list[tuple[np.ndarray, np.ndarray, np.ndarray]]()
        (made,) = make_pools(inputs, batch, [recipe], (_Recorded(own, records) for own in stage.search(batch, added)))
        new_rows = [(fresh[rows], self.night, items, log_probs) for rows, items, log_probs in records]

        reused, compared = ~is_due[usable], np.flatnonzero(is_due & is_usable)
        pool = Pool.gathered(len(keys), [(usable[reused], kept.take(reused)), (fresh, made)])
        overlap = _overlap(ranker, inputs, requests.take(compared), pool.take(compared), kept.take(~reused))
        counts = ReuseCounts(int(reused.sum()), int((~is_usable & (stored > 0)).sum()), len(compared), *overlap)
        return pool, scored.with_rows([(fresh, self.night, nothing[fresh], nothing[fresh]), *new_rows]), counts


def plan_reuse(job: Job, ranker: Ranker) -> Reuse | None:
    """From the published run's pools, if they were scored as tonight's would be and no rollback led to it."""
    settings, record = job.settings, job.record
    if settings.recommend.reuse_nights == 1 or not settings.backbone:
        return None
    sources = [(source.origin, source.most, source.scored) for source in ranker.recipe.sources]
    scoring = fingerprint(
        [version("cape-spark"), job.model_fingerprint, settings.model_dump(include=_SCORING), sources]
    )

    def choose() -> tuple[int, str, list[Part]]:
        last, withdrawn = job.output.published_run(RECOMMENDATIONS), set(job.output.history().withdrawn)
        if last is None or last.record.measures.scoring != scoring:
            return 0, record.run_id, []
        later = (run.record for run in job.output.runs() if run.record.started > last.record.started)
        is_rolled_back = any(RECOMMENDATIONS in other.tables and withdrawn & set(other.origins) for other in later)
        night = last.record.measures.night + max(1, round((record.started - last.record.started) / timedelta(days=1)))
        return night, last.record.run_id, [] if is_rolled_back else read_index(last.folder / POOLS)

    night, run_id, parts = job.run.step("reuse", tuple[int, str, list[Part]], choose)
    record.counts["reuse"] = {"scoring": scoring, "night": night, "pools_from": run_id if parts else None}
    return Reuse(settings.recommend.reuse_nights, night, job.output.folder_of(run_id) / POOLS, parts)


def reuse_notes(job: Job, metrics: dict[str, float]) -> Iterator[str]:
    """What reuse saved and cost, or what it would have saved."""
    if "reused_share" in metrics:
        line = f"{metrics['reused_share']:.1%} of the lists come from reused pools."
        if "reuse_items_kept" in metrics:
            line += (
                f" For {metrics['reuse_compared_lists']:,.0f} users whose pools were due, reuse would have changed "
                f"{1 - metrics['reuse_items_kept']:.1%} of the listed items."
            )
        yield line
        return
    sample, last = job.record.sample, job.output.published_run(RECOMMENDATIONS) if job.settings.backbone else None
    if sample and last and last.record.sample and (idle := sample.idle_since(last.record.sample)):
        yield (
            f"About {idle:.0%} of users have no new event since the published run. recommend.reuse_nights = "
            f"{_USUAL_NIGHTS} would spare the model {idle * (1 - 1 / _USUAL_NIGHTS):.0%} of its work."
        )


class _Recorded:
    """Beams that note what is scored on them, with the added items first."""

    def __init__(self, beams: Beams, records: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> None:
        self.rows, self.items, self._beams, self._records = beams.rows, beams.items, beams, records

    def score(self, items: np.ndarray) -> np.ndarray:
        log_probs, width = self._beams.score(items), self.items.shape[1]
        self._records.append((self.rows, np.roll(items, -width, axis=1), np.roll(log_probs, -width, axis=1)))
        return log_probs


def _prompts(requests: Requests, lookup: IdLookup) -> np.ndarray:
    """Hashes of the histories by their ids, since indexes move from night to night."""
    items, places = np.unique(requests.history, return_inverse=True)
    is_known, hashes = (items != PAD) & (items < len(lookup.ids)), np.zeros(len(items), np.uint64)
    hashes[is_known] = hash_as_text(lookup.ids.take(items[is_known]), 0)
    return Requests(hashes[places].reshape(requests.history.shape), requests.seen).hashes()


def _still_allowed(inputs: Inputs, requests: Requests, recipe: Recipe, items: np.ndarray) -> np.ndarray:
    is_barred = Ragged.from_rows(items).within(requests.seen).reshape(items.shape)
    for rows, narrow, _ in inputs.by_segment(requests):
        is_barred[rows] |= ~recipe.allowed(narrow)[items[rows]]
    return np.where(is_barred, PAD, items)


def _overlap(ranker: Ranker, inputs: Inputs, requests: Requests, fresh: Pool, kept: Pool) -> tuple[int, int]:
    if not len(requests):
        return 0, 0
    now, otherwise = (ranker.rank(inputs, requests, pool).items for pool in (fresh, kept))
    return int(np.count_nonzero(now != PAD)), int(shared_count(now, otherwise).sum())
