"""Item embeddings from the log alone: items that follow one another come to lie close together."""

import numpy as np
from scipy.linalg import qr

from cape_spark.arrays import Ragged
from cape_spark.compiled import compiled

DIMENSIONS = 64
WINDOW = 10
ITERATIONS = 8
POPULARITY_POWER = 0.4
"""At 0 popular items fill every dimension, and at 0.5 small islands of rare items do."""
SMOOTHING = 5.0
"""Added to each item's total, so that one chance pair does not claim a dimension."""


def embed_items(sequences: Ragged, item_count: int, rng: np.random.Generator) -> np.ndarray:
    """float32 [items, dimensions]: the rows of the normalised co-occurrence matrix, in its leading subspace.

    An item with no neighbour gets zeros. The matrix is never built, so memory follows the items and not the pairs.
    """
    totals = cooccurrence_product(sequences, np.ones((item_count, 1), np.float32))
    scale = (totals + SMOOTHING) ** -POPULARITY_POWER

    def product(vectors: np.ndarray) -> np.ndarray:
        return scale * cooccurrence_product(sequences, scale * vectors)

    # The shift favours positive eigenvalues. Negative ones would push neighbours apart.
    shift = 0.3 * product(np.ones_like(totals)).mean()
    basis = rng.standard_normal((item_count, min(DIMENSIONS, item_count)), np.float32)
    for _ in range(ITERATIONS):
        basis = np.ascontiguousarray(qr(product(basis) + shift * basis, mode="economic", overwrite_a=True)[0])
    return product(basis)


@compiled
def cooccurrence_product(sequences: Ragged, vectors: np.ndarray) -> np.ndarray:
    """C @ vectors, where C[i, j] sums 1 / distance over pairs of events on i ≠ j at most `WINDOW` places apart."""
    offsets, items = sequences
    product = np.zeros_like(vectors)
    for user in range(len(offsets) - 1):
        start, end = offsets[user], offsets[user + 1]
        for event in range(start, end):
            row = product[items[event]]
            for other in range(max(start, event - WINDOW), min(end, event + WINDOW + 1)):
                if items[other] != items[event]:
                    weight, neighbor = np.float32(1 / abs(other - event)), vectors[items[other]]
                    for dimension in range(len(row)):
                        row[dimension] += weight * neighbor[dimension]
    return product
