"""Semantic IDs: residual k-means on item embeddings, and a last code that makes each ID unique."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from cape_spark.arrays import offsets_of

FIRST_CODEBOOK = 1024
"""Small first clusters let a shallow model name an item's neighbours in one step."""
LATER_CODEBOOK = 128
LAST_CODEBOOK = 1024
SAMPLE = 32_768
"""How many items k-means sees, and how many are assigned to its centroids at a time."""


def codebook_sizes(item_count: int) -> list[int]:
    """Two levels of k-means, or as many more as give each item four possible IDs."""
    first = min(FIRST_CODEBOOK, max(1, item_count // 4))
    sizes = [first, min(LATER_CODEBOOK, max(32, first))]
    while np.prod(sizes) < 4 * item_count:
        sizes.append(LATER_CODEBOOK)
    return sizes


def semantic_ids(embeddings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[items, levels]: each item's codes, counted from 0 at every level. Only an embedding's direction matters."""
    residuals = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-30)
    levels = []
    for size in codebook_sizes(len(embeddings)):
        centroids = _centroids(residuals, size, rng)
        codes = []
        for start in range(0, len(residuals), SAMPLE):
            chunk = residuals[start : start + SAMPLE]
            codes.append(vq(chunk, centroids)[0])
            chunk -= centroids[codes[-1]]
        levels.append(np.unique(np.concatenate(codes), return_inverse=True)[1])
    return make_unique(np.stack(levels, axis=1))


def make_unique(codes: np.ndarray) -> np.ndarray:
    """Append each item's place among those with its codes: one code, or several digits where very many are alike."""
    _, group, sizes = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
    order = np.argsort(group, kind="stable")
    place = np.empty(len(codes), np.int64)
    place[order] = np.arange(len(codes)) - offsets_of(sizes)[group[order]]
    digits = [place % LAST_CODEBOOK]
    while (place := place // LAST_CODEBOOK).any():
        digits.append(place % LAST_CODEBOOK)
    return np.column_stack([codes, *reversed(digits)])


def _centroids(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    sample = np.unique(points[rng.permutation(len(points))[:SAMPLE]], axis=0)
    start = sample[rng.permutation(len(sample))[:count]]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # An empty cluster is only an unused code.
        return kmeans2(sample, start, iter=15, minit="matrix")[0]
