"""Small random logs, tables, requests and pools."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cape_spark.arrays import PAD
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Origin, Pool
from cape_spark.settings.lists import RecommendSettings
from tests.brute_force import build_tables, make_requests


def for_random_seeds(test):
    return settings(derandomize=True, deadline=None, max_examples=40)(given(seed=st.integers(0, 2**32))(test))


def random_case(seed):
    """Counts and ℓ have many ties, histories have repeats, and the catalog is longer than the tables."""
    rng = np.random.default_rng(seed)
    log = [(rng.zipf(1.3, rng.integers(1, 15)) % 40).tolist() for _ in range(rng.integers(3, 40))]
    item_ids, tables = build_tables(log, top_n=int(rng.choice([2, 5, 100])), window=3)
    catalog = len(item_ids) + 3
    pasts = [rng.integers(0, catalog, rng.integers(1, 9)).tolist() for _ in range(8)]
    requests = make_requests(pasts, exclude_seen=rng.random() < 0.5, history=5)
    recommendable = rng.random(catalog) < 0.9
    beam = np.full((len(pasts), 6), PAD, np.int32)
    for number, row in enumerate(beam):
        allowed = np.setdiff1d(np.flatnonzero(recommendable), requests.seen.row(number))
        chosen = rng.permutation(allowed)[: rng.integers(1, 7)]
        row[: len(chosen)] = np.sort(chosen)
    for array in (*tables.user, *tables.sequence, recommendable):
        array.flags.writeable = False
    inputs = Inputs(tables, recommendable, RecommendSettings())
    return SimpleNamespace(
        rng=rng, inputs=inputs, tables=tables, requests=requests, recommendable=recommendable, beam=beam
    )


def scored_pool(rng, beam, added):
    beam_log_prob = -np.sort(rng.integers(1, 6, beam.shape), axis=1)
    items = np.hstack([beam, added])
    log_prob = np.where(items == PAD, -np.inf, np.hstack([beam_log_prob, -rng.integers(0, 9, added.shape)]))
    source = np.hstack([np.full(beam.shape, Origin.BEAM), np.full(added.shape, Origin.COOCCURRENCE)])
    return Pool(items, log_prob.astype(np.float32), source.astype(np.int8))


def proposed(ranker, inputs, requests, beam):
    (source,) = ranker.recipe.sources
    return source.propose(inputs, requests, beam, source.most)


def row_of(table, item):
    if not 0 <= item < len(table.total):
        return {}
    span = slice(table.offsets[item], table.offsets[item + 1])
    return dict(zip(table.neighbors[span].tolist(), table.counts[span].tolist(), strict=True))


def present(row):
    return [item for item in row.tolist() if item != PAD]
