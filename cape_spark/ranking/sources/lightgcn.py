"""LightGCN (He et al., 2020) as another source of added items, for comparison with co-occurrence."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cape_spark.arrays import PAD
from cape_spark.log.histories import Requests
from cape_spark.ranking.inputs import Inputs

MOST_EVENTS = 500_000
"""It learns from a sample of users where the log has more training events than this."""
WIDTH = 64
LAYERS = 3
STEPS = 300
PAIRS_A_STEP = 32_768
LEARNING_RATE = 0.05
WEIGHT_DECAY = 1e-3


class ItemVectors(NamedTuple):
    items: np.ndarray  # int32, ascending
    vectors: np.ndarray  # float32 [items, WIDTH]


def train_lightgcn(users: np.ndarray, items: np.ndarray, seed: int) -> ItemVectors:
    """Vectors for the items of these events, trained with BPR on the graph of distinct (user, item) pairs."""
    import torch  # here, so that a run without this method never loads it

    known, columns = np.unique(items, return_inverse=True)
    rows = np.unique(users, return_inverse=True)[1] + len(known)
    rows, columns = np.unique([rows, columns], axis=1)
    nodes = rows.max() + 1
    degree = np.bincount(np.r_[rows, columns])
    edges = sparse.csr_array(((degree[rows] * degree[columns]) ** -0.5, (rows, columns)), (nodes, nodes), np.float32)
    graph = edges + edges.T

    def smooth(vectors: np.ndarray) -> np.ndarray:
        """The mean of the layers. It is linear and symmetric, so it carries gradients back too."""
        total = vectors
        for _ in range(LAYERS):
            total = vectors + graph @ total
        return total / (LAYERS + 1)

    rng = np.random.default_rng(seed)
    start = torch.from_numpy(0.1 * rng.standard_normal((nodes, WIDTH), np.float32))
    optimizer = torch.optim.Adam([start], lr=LEARNING_RATE, fused=True)
    for _ in range(STEPS):
        picked = rng.integers(len(rows), size=min(PAIRS_A_STEP, len(rows)))
        user, liked, other = rows[picked], columns[picked], rng.integers(len(known), size=len(picked))
        vectors = smooth(start.numpy())
        margin = np.einsum("ij,ij->i", vectors[user], vectors[liked] - vectors[other])
        slope = torch.from_numpy(-margin).sigmoid().numpy()
        pulls = sparse.csr_array((np.r_[-slope, slope], (np.r_[user, user], np.r_[liked, other])), (nodes, nodes))
        uses = np.bincount(np.r_[user, liked, other], minlength=nodes).astype(np.float32)[:, None]
        gradient = smooth((pulls + pulls.T) @ vectors) + WEIGHT_DECAY * uses * start.numpy()
        start.grad = torch.from_numpy(gradient / len(picked))
        optimizer.step()
    return ItemVectors(known.astype(np.int32), smooth(start.numpy())[: len(known)])


def nearest_items(inputs: Inputs, requests: Requests, beam: np.ndarray, count: int) -> np.ndarray:
    """The model's best tail items, for a user who is the sum of the history's vectors."""
    assert inputs.lightgcn
    model = ItemVectors(*inputs.lightgcn)
    allowed = inputs.recommendable[model.items] & (model.items >= inputs.tables.head_size)
    added = np.full((len(beam), count), PAD, np.int32)
    step = max(1, 2**24 // len(model.items))
    for first in range(0, len(beam), step):
        rows = np.arange(first, min(first + step, len(beam)))
        batch = requests.take(rows)
        places, found = _find(model.items, batch.history)
        scores = np.einsum("rhw,rh->rw", model.vectors[places], found) @ model.vectors.T
        scores[:, ~allowed] = scores[~found.any(axis=1)] = -np.inf
        owners = np.r_[batch.seen.owners, np.arange(len(rows)).repeat(beam.shape[1])]
        places, found = _find(model.items, np.r_[batch.seen.values, beam[rows].ravel()])
        scores[owners[found], places[found]] = -np.inf
        places = np.argpartition(-scores, min(count, len(model.items) - 1), axis=1)[:, :count]
        places = np.take_along_axis(places, np.argsort(-np.take_along_axis(scores, places, 1), axis=1), 1)
        best = np.take_along_axis(scores, places, 1)
        added[rows, : best.shape[1]] = np.where(best == -np.inf, PAD, model.items[places])
    return added


def _find(ascending: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = np.minimum(np.searchsorted(ascending, items), len(ascending) - 1)
    return places, ascending[places] == items
