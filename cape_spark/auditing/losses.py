"""What each cut changes for the sampled requests, beside the exact tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD, shared_count
from cape_spark.auditing.cuts import EXACT, Cut, cut_table, proves_exact, renumbered
from cape_spark.auditing.sizes import BANDS, Finding, band_of
from cape_spark.intervals import Z, ratio_and_variance
from cape_spark.log.chunks import Targets
from cape_spark.log.histories import Requests
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.lists import backbone_items, top_items
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.rankers.cape import Cape, Weight
from cape_spark.ranking.sources.cooccurrence import by_users
from cape_spark.ranking.tables import SEQUENCE, USER, Tables
from cape_spark.settings.lists import RecommendSettings

BACKBONE = Cut("backbone", None)
EXPANSION_RECALL, GAIN_KEPT = "expansion_recall", "tail_gain_kept"

Moments = dict[tuple[str, int | None, str], np.ndarray]
"""For each policy, N and metric, which is a ratio Σy / Σx: the sums over users of y, x, y², xy and x². They add up."""


class Exact(NamedTuple):
    """What the untruncated tables give."""

    added: np.ndarray
    evidence: np.ndarray
    """e for the beam's items, and then for the added ones."""


@dataclass(frozen=True)
class Sampled:
    """Some sampled requests, with all of a user's among them."""

    requests: Requests
    users: np.ndarray
    targets: Targets
    """Empty without a backbone."""
    weights: np.ndarray
    """How many targets each stands for."""
    beam: Pool
    """Without a backbone it is empty."""
    exact: Exact


def measure_losses(
    trial: Sampled,
    tables: Tables,
    recommendable: np.ndarray,
    settings: RecommendSettings,
    cuts: Sequence[Cut],
    log_probs: Callable[[np.ndarray], np.ndarray] | None,
) -> Moments:
    """`log_probs` scores items for the requests. It is called once, on the union of what all cuts add."""
    history, beam, exact = trial.requests.history, trial.beam.items, trial.exact
    rows = np.unique(history[(history != PAD) & (history < len(tables.events))])
    requests, exact_pool = renumbered(trial.requests, rows), np.hstack([beam, exact.added])
    bands = band_of(history[:, -1], len(tables.events), tables.head_size)
    ledger, pools = _Ledger(trial), {Cut(EXACT, None): exact}
    for cut in cuts:
        user = cut_table(*tables.both(USER), rows, cut).tail
        sequence = cut_table(*tables.both(SEQUENCE), rows, cut).tail
        kept = Tables(tables.head_size, tables.events, {USER: user, SEQUENCE: sequence})
        expand = partial(by_users, Inputs(kept, recommendable, settings), requests, beam, settings.expansion)
        evidence = Cape(settings).evidence(kept, requests, exact_pool)
        proved = proves_exact(user, requests, beam, expand(), recommendable)
        start = perf_counter()  # the lines above have loaded the kernels
        added = expand()
        pools[cut] = Exact(added, Cape(settings).evidence(kept, requests, np.hstack([beam, added])))
        ledger.add(cut, "lookup_microseconds", 1e6 * (perf_counter() - start) / len(history), 1)

        found, wanted = shared_count(added, exact.added), np.count_nonzero(exact.added != PAD, axis=1)
        ratios = {
            EXPANSION_RECALL: (found, wanted),
            "expansion_exact": (found == wanted, 1),
            "expansion_proved_exact": (proved, 1),
            "evidence_error": (np.abs(evidence - exact.evidence).sum(axis=1), exact.evidence.sum(axis=1)),
        }
        for metric, (part, whole) in ratios.items():
            ledger.add(cut, metric, part, whole)
            for band, name in enumerate(BANDS):
                ledger.add(cut, f"{metric}/{name}", part * (bands == band), whole * (bands == band))
    if log_probs:
        _measure_lists(ledger, trial, pools, log_probs, settings, tables.head_size)
    return ledger.moments


def estimate(moments: Moments, sampled_share: float = 0) -> Iterator[Finding]:
    """Ratios with 95% intervals, which narrow to nothing as `sampled_share` of a fixed set of users nears 1."""
    for (policy, top_n, metric), (y, x, yy, xy, xx) in moments.items():
        if x > 0:
            value, variance = ratio_and_variance(y, x, yy, xy, xx)
            # Where no user differs the spread is 0, yet a rare loss may have been missed: hence the rule of three.
            margin = max(Z * variance**0.5, 3 * xx / x**2)
            margin *= np.sqrt(1 - sampled_share)
            low, high = value - margin, value + margin
            if metric == "lookup_microseconds":
                yield Finding(policy, top_n, metric, value)
            else:
                yield Finding(
                    policy, top_n, metric, value, *((low, high) if metric == GAIN_KEPT else np.clip([low, high], 0, 1))
                )


class _Ledger:
    def __init__(self, trial: Sampled) -> None:
        self.moments: Moments = {}
        self._trial, self._firsts = trial, np.flatnonzero(np.diff(trial.users, prepend=PAD))
        # A request is in the sample whenever its likeliest target is. Without targets, all are alike.
        self._weights = np.full(len(trial.users), trial.weights.max(initial=1))
        np.minimum.at(self._weights, trial.targets.owners, trial.weights)

    def by_request(self, values: np.ndarray | float) -> np.ndarray:
        """Sums a value of each target, for `add`."""
        return np.bincount(self._trial.targets.owners, self._trial.weights * values) / self._weights

    def add(self, cut: Cut, metric: str, part: np.ndarray | float, whole: np.ndarray | float) -> None:
        y, x = (np.add.reduceat(self._weights * values, self._firsts) for values in (part, whole))
        self.moments[*cut, metric] = np.array([y.sum(), x.sum(), y @ y, x @ y, x @ x])


def _measure_lists(
    ledger: _Ledger,
    trial: Sampled,
    pools: dict[Cut, Exact],
    log_probs: Callable[[np.ndarray], np.ndarray],
    settings: RecommendSettings,
    head_size: int,
) -> None:
    beam, (owners, targets, _) = trial.beam, trial.targets
    scores = np.split(log_probs(np.hstack([pool.added for pool in pools.values()])), len(pools), axis=1)
    lists = {BACKBONE: backbone_items(beam, settings.top_k)}
    for (cut, (added, evidence)), log_prob in zip(pools.items(), scores, strict=True):
        added = np.where(np.isfinite(log_prob), added, PAD)  # a popular list is not expanded
        pool = Pool.side_by_side([beam, Pool.of(added, Origin.COOCCURRENCE, log_prob)])
        score = Cape.scorer_of(pool, evidence)(Weight(settings.weight)).score
        lists[cut] = top_items(pool, score, settings.top_k, settings.lock_first)[:, :10]

    is_tail, best = (targets == PAD) | (targets >= head_size), lists[Cut(EXACT, None)]
    hits = {
        cut: (items[owners, :10] == targets[:, None]).any(axis=1) * (targets != PAD) * 1.0
        for cut, items in lists.items()
    }
    gain = {cut: ledger.by_request((hit - hits[BACKBONE]) * is_tail) for cut, hit in hits.items()}
    for cut, hit in hits.items():
        ledger.add(cut, "hit_rate", ledger.by_request(hit), ledger.by_request(1))
        ledger.add(cut, "tail_hit_rate", ledger.by_request(hit * is_tail), ledger.by_request(is_tail))
        if cut.top_n:
            ledger.add(cut, "top_ten_overlap", shared_count(lists[cut], best), np.count_nonzero(best != PAD, axis=1))
            ledger.add(cut, GAIN_KEPT, gain[cut], gain[Cut(EXACT, None)])
