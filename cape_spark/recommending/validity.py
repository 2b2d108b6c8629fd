"""Checks finished lists against what every list must satisfy, sharing no code with what made them."""

from collections.abc import Sequence

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.log.histories import Requests
from cape_spark.ranking.lists import Lists
from cape_spark.ranking.pool import Origin, Pool

FAULTS = (
    "hold an item twice",
    "hold an item that is seen or not eligible",
    "are short although the catalog has more",
    "hold a score that is not a number",
    "do not start with the backbone's first item",
    "break recommend.max_per",
)


def count_faults(
    requests: Requests,
    pool: Pool,
    lists: Lists,
    recommendable: np.ndarray,
    lock_first: bool,
    caps: Sequence[tuple[np.ndarray, int]] = (),
) -> np.ndarray:
    """How many lists of one segment have each of `FAULTS`. `caps` holds each capped column's values, and its limit."""
    items, seen = lists.items, requests.seen
    listed, ordered = items != PAD, np.sort(items, axis=1)
    barred = np.append(np.sort(seen.owners << 32 | seen.values, kind="stable"), np.iinfo(np.int64).max)
    keys = np.arange(len(items))[:, None] << 32 | np.maximum(items, 0)
    is_seen = barred[np.searchsorted(barred, keys)] == keys
    available = np.count_nonzero(recommendable) - seen.where(recommendable[seen.values]).lengths
    is_beaten = (pool.items != PAD) & (pool.origin == Origin.BEAM.value) & (pool.log_prob > lists.log_prob[:, :1])
    is_over = np.zeros(len(items), bool)
    for values, limit in caps:
        own = np.sort(values[items], axis=1)
        is_over |= ((own[:, limit:] == own[:, :-limit]) & (own[:, limit:] != PAD)).any(axis=1)
    faulty = (
        ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != PAD)).any(axis=1),
        (listed & (is_seen | ~recommendable[items])).any(axis=1),
        listed.sum(axis=1) < np.minimum(available, 1 if caps else items.shape[1]),
        ~(np.isfinite(lists.score) & np.isfinite(lists.cooccurrence) & (lists.log_prob < np.inf)).all(axis=1),
        lock_first & pool.has_beam & ((lists.origin[:, 0] != Origin.BEAM) | is_beaten.any(axis=1)),
        is_over,
    )
    return np.count_nonzero(faulty, axis=1)
