"""What a fitted ranker knows of each candidate. Most are logarithms of shares, which a growing log leaves alone."""

from collections.abc import Iterator

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.compiled import compiled
from cape_spark.log.histories import Past, Requests
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.ranking.sources.cooccurrence import (
    DECAY,
    EVENTS_PRIOR,
    over_totals,
    past_mix,
    past_users_mix,
    recent_mix,
)
from cape_spark.ranking.sources.popularity import USUAL_HALF_LIFE
from cape_spark.ranking.sums import Mix, copy_counts, sums_at
from cape_spark.ranking.tables import (
    ADJACENT,
    BACKWARD,
    DIRECTED,
    FORWARD,
    SALES_HALF_LIVES,
    SEQUENCE,
    USER,
    Tables,
    at,
)

VERSION = 1
"""Of the features' number, order and meaning. A fitted file names the one that it was fitted on."""
COUNT, OF_THE_BACKBONE = 53, 6
"""The backbone's features come first, and are 0 for an item that has no ℓ."""
FLOOR = 3e-4
"""Added to a chance, so that no item is ruled out."""
RECENT = 10
"""How many of the history's events are looked at one by one."""
HOPS = 10


def describe(inputs: Inputs, requests: Requests, pool: Pool) -> np.ndarray:
    """float32 [requests, places, features]"""
    tables, items, history = inputs.tables, pool.items, requests.history[:, -RECENT:]
    assert requests.past
    near = mixed(tables, SEQUENCE, recent_mix(tables, requests), items)
    columns = [
        *_backbone(pool),
        *_popularity(tables, history, items),
        *(column for name in (USER, SEQUENCE, FORWARD, BACKWARD) for column in _counts(tables, name, history, items)),
        *_further(tables, requests, pool, near),
        *_codes(inputs, history, items),
        *_past(requests.past, items),
    ]
    features = np.empty((COUNT, *items.shape), np.float32)
    for feature, column in zip(features, columns, strict=True):
        feature[:] = column
    return features.transpose(1, 2, 0)


def mixed(tables: Tables, name: str, mix: Mix, items: np.ndarray) -> np.ndarray:
    tail, head = tables.both(name)
    return sums_at(tail, mix, items) + sums_at(head, mix, items)


def relative_events(tables: Tables, items: np.ndarray) -> np.ndarray:
    """Measured against the tail's edge, which keeps the log's size out."""
    return (at(tables.events, items) + EVENTS_PRIOR) / (tables.events[tables.head_size] + EVENTS_PRIOR)


def chance_of(tables: Tables, requests: Requests, items: np.ndarray) -> np.ndarray:
    """Blend's p: W's mix, less some of the popularity that the backbone counts already."""
    return mixed(tables, SEQUENCE, recent_mix(tables, requests), items) / np.sqrt(relative_events(tables, items))


def recent_share(tables: Tables, items: np.ndarray, half_life: float = USUAL_HALF_LIFE) -> np.ndarray:
    """Each item's share of recent events, or of all where the log has no dates. It is never 0."""
    if tables.sales is None:
        return (at(tables.events, items) + 1) / tables.event_count
    column = SALES_HALF_LIVES.index(half_life)
    return at(tables.sales.shares[column], items) + 0.05 / len(tables.events)


def pair_counts(tables: Tables, name: str, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """float32 [requests, rows, places]: the table's entries, where a pair of adjacent events counts 1."""
    counts = np.zeros((*rows.shape, items.shape[1]), np.float32)
    for side in tables.both(name):
        copy_counts(side, rows, items, counts)
    return counts / ADJACENT if name in DIRECTED else counts


def weighted(weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return (weights[:, None].astype(np.float32) @ counts)[:, 0]


def fading(history: np.ndarray) -> np.ndarray:
    weights = (history != PAD) * DECAY ** np.arange(history.shape[1])[::-1]
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)


def _backbone(pool: Pool) -> Iterator[np.ndarray]:
    known = np.isfinite(pool.log_prob)
    best = np.where(known, pool.log_prob, -30).max(axis=1, keepdims=True)
    gap = np.where(known, np.maximum(pool.log_prob - best, -30), 0)
    yield from (known, known & (pool.origin == Origin.BEAM), gap, np.exp(gap) * known, np.log1p(-gap), best * known)


def _popularity(tables: Tables, history: np.ndarray, items: np.ndarray) -> Iterator[np.ndarray]:
    assert tables.users is not None
    yield items >= tables.head_size
    yield np.log((at(tables.events, items) + 3) / (at(tables.users, items) + 3))
    yield np.log(relative_events(tables, items))
    yield np.log(relative_events(tables, history[:, -1:]))
    yield np.log(np.maximum((history != PAD).sum(axis=1, keepdims=True), 1))
    for half_life in SALES_HALF_LIVES:
        yield np.log(recent_share(tables, items, half_life) * len(tables.events))


def _counts(tables: Tables, name: str, history: np.ndarray, items: np.ndarray) -> Iterator[np.ndarray]:
    counts, present = pair_counts(tables, name, history, items), history != PAD
    logs, even = np.log1p(counts), present / np.maximum(present.sum(axis=1, keepdims=True), 1)
    own, others = np.sqrt(at(tables.events, history) + 2.0), np.sqrt(at(tables.events, items) + 2.0)
    yield logs[:, -1]
    yield np.sqrt(weighted(fading(history), logs))
    yield np.log1p((counts > 0).sum(axis=1))
    yield np.log(weighted(even / own**2, counts) + 1e-3)
    yield np.log(weighted(fading(history) / own, counts) / others + 1e-3)


def _further(tables: Tables, requests: Requests, pool: Pool, near: np.ndarray) -> Iterator[np.ndarray]:
    """W's mix over the history, over the whole past, and over the pool's own likeliest items."""
    items = pool.items
    yield np.log(near + FLOOR / 3)
    yield np.log(mixed(tables, SEQUENCE, past_mix(tables, requests), items) + FLOOR / 10)
    yield np.log(mixed(tables, USER, past_users_mix(tables, requests), items) + 1e-3)
    best = np.argsort(-near, axis=1, kind="stable")[:, :HOPS]
    rows, weights = np.take_along_axis(items, best, 1), np.take_along_axis(near, best, 1)
    weights = weights / (weights.sum(axis=1, keepdims=True) + 0.01)
    for name in (SEQUENCE, FORWARD):
        yield np.log(mixed(tables, name, over_totals(tables, name, rows, weights), items) + FLOOR)


def _codes(inputs: Inputs, history: np.ndarray, items: np.ndarray) -> Iterator[np.ndarray]:
    """How much of the history shares an item's first code, and its first two."""
    shared = np.zeros((*history.shape, items.shape[1]), np.int8)
    if inputs.trie:
        _shared_codes(inputs.trie.tokens, history, items, shared)
    for length in (1, 2):
        yield weighted(fading(history), (shared >= length).astype(np.float32))
        yield shared.max(axis=1) >= length


def own_past(past: Past, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's warmth, [requests, places, `HALF_LIVES`], and its age; both 0 for one that the user never had."""
    keys = np.append(past.items.owners << 32 | past.items.values, np.iinfo(np.int64).max)
    sought = np.arange(len(items))[:, None] << 32 | np.maximum(items, 0)
    entries = np.searchsorted(keys, sought)
    entries[keys[entries] != sought] = len(past.age)
    return np.pad(past.warmth, ((0, 1), (0, 0)))[entries], np.append(past.age, 0)[entries]


def _past(past: Past, items: np.ndarray) -> Iterator[np.ndarray]:
    warmth, age = own_past(past, items)
    yield warmth[..., -1] > 0
    yield np.log1p(age)
    yield from np.log(warmth + 0.05).transpose(2, 0, 1)
    events = np.bincount(past.items.owners, past.warmth[:, -1], len(items))
    yield np.log1p(past.items.lengths)[:, None]
    yield np.log((events + 1) / (past.items.lengths + 1))[:, None]


@compiled
def _shared_codes(tokens: Ragged, history: np.ndarray, items: np.ndarray, shared: np.ndarray) -> None:
    for request in range(len(items)):
        for number, had in enumerate(history[request]):
            for place, item in enumerate(items[request]):
                if had != PAD and item != PAD:
                    shared[request, number, place] = shared_prefix(tokens, had, item)


@compiled(inline="always")
def shared_prefix(tokens: Ragged, item: int, other: int) -> int:
    start, other_start = tokens.offsets[item], tokens.offsets[other]
    shortest = min(tokens.offsets[item + 1] - start, tokens.offsets[other + 1] - other_start)
    shared = 0
    while shared < shortest and tokens.values[start + shared] == tokens.values[other_start + shared]:
        shared += 1
    return shared
