"""Where the backbone loses tail targets, and what follows from that."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.log.chunks import Targets
from cape_spark.log.histories import Requests
from cape_spark.ranking.exposure import share
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.lists import backbone_items
from cape_spark.ranking.pool import Pool
from cape_spark.ranking.sources.cooccurrence import by_users

RECOVERY_DEPTH = 50
# In the paper, 31-54% of the beam's tail targets were listed where ranking was the bottleneck, and 76-98% where not.
MOST = 2 / 3
RARE_REPEATS = 0.02
FEW_TARGETS = 500


class Funnel(NamedTuple):
    """Numbers of targets. From `tail` on they are tail targets, and `tail` is `barred` + `in_beam` + `pruned`."""

    targets: int
    repeats: int
    tail: int
    barred: int
    """Out of any beam's reach: seen, not recommendable, or asked for with no usable history."""
    in_beam: int
    listed: int
    pruned: int
    recovered: int
    """Pruned, and among the user's `RECOVERY_DEPTH` best tail items by S."""


class Ratio(NamedTuple):
    """A row of the `diagnosis` table."""

    metric: str
    part: int
    whole: int
    value: float


def count_funnel(inputs: Inputs, requests: Requests, targets: Targets, pool: Pool, k: int) -> tuple[Funnel, np.ndarray]:
    """The funnel of a chunk, and which of its targets are the pruned ones."""
    owners, items, is_known = targets.owners, targets.items, targets.items != PAD
    is_tail = ~is_known | (items >= inputs.tables.head_size)
    in_beam = is_tail & is_known & (pool.beam().items[owners] == items[:, None]).any(axis=1)
    listed = in_beam & (backbone_items(pool, k)[owners] == items[:, None]).any(axis=1)
    is_seen = Ragged(np.searchsorted(owners, np.arange(len(requests) + 1)), np.maximum(items, 0)).within(requests.seen)
    in_reach, best = is_known & ~is_seen & pool.has_beam[owners], np.empty((len(requests), RECOVERY_DEPTH), np.int32)
    for rows, narrow, batch in inputs.by_segment(requests):
        own = targets.of(rows)[0]
        in_reach[own] &= narrow.recommendable[items[own]]
        best[rows] = by_users(narrow, batch, np.empty((len(rows), 0), np.int32), RECOVERY_DEPTH)
    pruned = is_tail & in_reach & ~in_beam
    recovered = pruned & (best[owners] == items[:, None]).any(axis=1)
    marks = (targets.is_repeat, is_tail, is_tail & ~in_beam & ~pruned, in_beam, listed, pruned, recovered)
    return Funnel(len(items), *(int(mark.sum()) for mark in marks)), pruned


def count_shared_first_codes(tokens: Ragged, head_size: int) -> tuple[int, int]:
    """How many tail items have the first code of some head item, and how many have a semantic ID."""
    items = np.flatnonzero(tokens.lengths)
    head, tail = np.split(tokens.values[tokens.offsets[items]], [np.searchsorted(items, head_size)])
    return int(np.isin(tail, head).sum()), len(tail)


@dataclass(frozen=True)
class Diagnosis:
    funnel: Funnel
    pruned_by_level: list[int]
    """From level 1."""
    shared_first_codes: tuple[int, int]

    def ratios(self) -> Iterator[Ratio]:
        funnel = self.funnel
        levels = {f"pruned_at_level_{n}": (count, funnel.pruned) for n, count in enumerate(self.pruned_by_level, 1)}
        ratios = {
            "tail_targets": (funnel.tail, funnel.targets),
            "barred": (funnel.barred, funnel.tail),
            "in_beam": (funnel.in_beam, funnel.tail),
            "listed_from_beam": (funnel.listed, funnel.in_beam),
            **levels,
            "recovered": (funnel.recovered, funnel.pruned),
            "first_code_shared": self.shared_first_codes,
            "repeats": (funnel.repeats, funnel.targets),
        }
        return (Ratio(metric, part, whole, share(part, whole)) for metric, (part, whole) in ratios.items())

    def verdict(self) -> str:
        funnel = self.funnel
        if not funnel.in_beam + funnel.pruned:
            return "No tail target is within the backbone's reach"
        ranks_badly = funnel.listed < MOST * funnel.in_beam
        recalls_badly = funnel.in_beam < MOST * (funnel.in_beam + funnel.pruned)
        if ranks_badly and recalls_badly and funnel.recovered > funnel.in_beam - funnel.listed:
            return "Both: expand recall and change the ranking"
        if ranks_badly:
            return "Change the ranking"
        return "Expand recall" if recalls_badly else "The backbone keeps its tail"

    def reason(self) -> str:
        funnel = self.funnel
        return (
            f"{share(funnel.in_beam, funnel.tail):.1%} of tail targets reach the beam, and the backbone lists "
            f"{share(funnel.listed, funnel.in_beam):.1%} of those. A better ranking could win up to "
            f"{funnel.in_beam - funnel.listed:,} more, and co-occurrence finds {funnel.recovered:,} that were pruned."
        )

    def warnings(self, exclude_seen: bool) -> Iterator[str]:
        funnel, repeats = self.funnel, share(self.funnel.repeats, self.funnel.targets)
        if exclude_seen and repeats >= RARE_REPEATS:
            yield f"{repeats:.1%} of targets are repeats, which no list can hit while recommend.exclude_seen is true."
        if not exclude_seen and repeats < RARE_REPEATS:
            yield f"Only {repeats:.1%} of targets are repeats, so recommend.exclude_seen = true would suit them."
        if funnel.tail < FEW_TARGETS:
            yield f"The test split has only {funnel.tail:,} tail targets, so the verdict and the weight are uncertain."
