"""Hit rate and NDCG with 95% intervals, from sums that add up over chunks of users.

A user's targets are not independent, so variances are those of a ratio of per-user sums.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.compiled import compiled
from cape_spark.intervals import Z, ratio_and_variance, wilson

DECILES = tuple(f"decile_{number}" for number in range(1, 11))
SEGMENTS = ("all", "head", "tail", *DECILES)
ALL, HEAD, TAIL, FIRST_DECILE = range(4)


class Metric(NamedTuple):
    """A row of the `metrics` table."""

    split: str
    method: str
    segment: str
    metric: str
    k: int | None
    value: float
    low: float | None
    high: float | None


class Measure(NamedTuple):
    name: str
    k: int | None


def measures_for(top_k: int) -> list[Measure]:
    """What is measured of lists of this length, in the order of the columns of `gains_of`."""
    names = ("hit_rate", "ndcg", "semantic_hit_rate", "semantic_ndcg")
    return [Measure(name, k) for name in names for k in _cutoffs(top_k)] + [Measure("in_pool", None)]


def main_cutoff(top_k: int) -> int:
    """Tuning and the report go by HR@10, or by the whole list where it is shorter."""
    return min(10, top_k)


def main_measure(top_k: int) -> Measure:
    return Measure("hit_rate", main_cutoff(top_k))


def gains_of(ranks: np.ndarray, in_pool: np.ndarray, top_k: int) -> np.ndarray:
    """Each target's value of each measure, from its `ranks_of`."""
    rank = np.arange(top_k + 1)[:, None]
    hit = (rank > 0) & (rank <= _cutoffs(top_k))
    by_rank = np.hstack([hit, hit / np.log2(np.maximum(rank, 1) + 1)])
    return np.hstack([by_rank[ranks[0]], by_rank[ranks[1]], in_pool[:, None]])


@compiled
def ranks_of(lists: np.ndarray, owners: np.ndarray, targets: np.ndarray, semantic_id: np.ndarray) -> np.ndarray:
    """[2, targets]: the rank in its owner's list, and that of the first item with its semantic ID; 0 for a miss."""
    ranks = np.zeros((2, len(targets)), np.int64)
    for number, target in enumerate(targets):
        for place, item in enumerate(lists[owners[number]]):
            if item != PAD and target != PAD and (item == target or semantic_id[item] == semantic_id[target] != PAD):
                ranks[1, number] = ranks[1, number] or place + 1
                if item == target:
                    ranks[0, number] = place + 1
    return ranks


class Groups:
    """A chunk's targets by user and by segment. A user's are next to each other."""

    def __init__(self, users: np.ndarray, targets: np.ndarray, head_size: int, item_count: int):
        """`item_count` is that of the training events; a target that they lack is in the last decile."""
        index = np.where(targets == PAD, item_count, targets).astype(np.int64)
        decile = np.minimum(10 * index // item_count, 9)
        self._users = np.unique(users, return_inverse=True)[1]
        self._segments = np.column_stack([np.full(len(index), ALL), HEAD + (index >= head_size), FIRST_DECILE + decile])
        self._sizes = np.zeros((self._users.max(initial=-1) + 1, len(SEGMENTS)))
        np.add.at(self._sizes, (self._users[:, None], self._segments), 1)

    def sizes(self) -> np.ndarray:
        """[3, segments]: the sums over users of 1, n and n², where n is a user's number of targets in the segment."""
        return np.array([(self._sizes > 0).sum(axis=0), self._sizes.sum(axis=0), (self._sizes**2).sum(axis=0)])

    def moments(self, gains: np.ndarray) -> np.ndarray:
        """[3, segments, measures]: the sums over users of y, y² and y × n, where y is a user's summed gain."""
        rows = np.flatnonzero(gains.any(axis=1))
        return _moments(self._users[rows], self._segments[rows], self._sizes, gains[rows])


@compiled
def _moments(users: np.ndarray, segments: np.ndarray, sizes: np.ndarray, gains: np.ndarray) -> np.ndarray:
    moments = np.zeros((3, sizes.shape[1], gains.shape[1]))
    sums = np.zeros(moments.shape[1:])
    for target, user in enumerate(users):
        if target and user != users[target - 1]:
            sums[:] = 0.0
        for segment in segments[target]:
            for measure in range(gains.shape[1]):
                gain = gains[target, measure]
                moments[0, segment, measure] += gain
                moments[1, segment, measure] += gain * (2 * sums[segment, measure] + gain)
                moments[2, segment, measure] += gain * sizes[user, segment]
                sums[segment, measure] += gain
    return moments


def metric_rows(
    split: str, method: str, top_k: int, sizes: np.ndarray, own: np.ndarray, paired: Mapping[str, np.ndarray]
) -> Iterator[Metric]:
    """From the moments of a method's gains and, by the ending of a metric's name, of its differences from others'."""
    for segment, name in enumerate(SEGMENTS):
        for column, measure in enumerate(measures_for(top_k)):
            if not sizes[0, segment] or (name in DECILES and measure != main_measure(top_k)):
                continue
            mean, variance = _mean_and_variance(sizes[:, segment], own[:, segment, column])
            trials = mean * (1 - mean) / variance if variance else sizes[0, segment]
            yield Metric(split, method, name, *measure, mean, *wilson(mean, trials))
            for ending, moments in paired.items():
                gain, variance = _mean_and_variance(sizes[:, segment], moments[:, segment, column])
                margin = Z * variance**0.5
                yield Metric(split, method, name, measure.name + ending, measure.k, gain, gain - margin, gain + margin)


def _mean_and_variance(sizes: np.ndarray, moments: np.ndarray) -> tuple[float, float]:
    (_, targets, squared_sizes), (total, squares, products) = sizes.tolist(), moments.tolist()
    return ratio_and_variance(total, targets, squares, products, squared_sizes)


def _cutoffs(top_k: int) -> list[int]:
    return sorted({min(k, top_k) for k in (1, 5, 10, top_k)})
