"""How often lists hold each item, and how evenly."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD


class Diagnostic(NamedTuple):
    method: str
    segment: str
    metric: str
    value: float


def exposure_of(items: np.ndarray) -> np.ndarray:
    return np.array(np.unique(items[items != PAD], return_counts=True), np.int64)


def add_exposures(exposures: Sequence[np.ndarray]) -> np.ndarray:
    items, counts = np.hstack(exposures)
    distinct, group = np.unique(items, return_inverse=True)
    return np.array([distinct, np.bincount(group, counts, len(distinct))], np.int64)


def exposure_rows(method: str, exposure: np.ndarray, head_size: int, recommendable: np.ndarray) -> Iterator[Diagnostic]:
    """Coverage and Gini over the recommendable items, from the number of lists that hold each item of the catalog."""
    for segment, span in {"all": slice(None), "head": slice(head_size), "tail": slice(head_size, None)}.items():
        counts = exposure[span][recommendable[span]]
        if segment != "all":
            yield Diagnostic(method, segment, "list_share", share(counts.sum(), exposure.sum()))
        yield Diagnostic(method, segment, "coverage", share(int(np.count_nonzero(counts)), len(counts)))
        yield Diagnostic(method, segment, "gini", gini(counts))


def gini(counts: np.ndarray) -> float:
    """0 when all items are listed equally often, and near 1 when one item fills every list."""
    size = len(counts)
    return share(np.arange(1.0 - size, size, 2) @ np.sort(counts), size * float(counts.sum()))


def share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
