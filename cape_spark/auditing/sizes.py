"""The size of each cut table, and what it loses, over the whole catalog."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cape_spark.auditing.cuts import Cut, cut_table, row_sums
from cape_spark.ranking.tables import SEQUENCE, USER, Tables

BANDS = ("top_percent", "rest_of_head", "tail")
"""Items by popularity: the first 1%, the head's others, and the tail."""
ENTRY_BYTES, ROW_BYTES = 8, 20  # as `recommend` maps them
_ROWS_PER_STRATUM = 2000
_ALL_ROWS_UP_TO = 2_000_000  # events


class Finding(NamedTuple):
    """A row of the `audit` table."""

    policy: str
    top_n: int | None
    metric: str
    value: float
    low: float | None = None
    high: float | None = None
    estimated: bool = False
    """Whether a figure for the whole catalog comes from a sample of its rows."""


class RowSample(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray
    """How many of the catalog's rows each stands for."""

    @property
    def is_partial(self) -> bool:
        return bool((self.weights > 1).any())


def band_edges(item_count: int, head_size: int) -> list[int]:
    return [min(item_count // 100, head_size), head_size]


def band_of(indexes: np.ndarray, item_count: int, head_size: int) -> np.ndarray:
    return np.searchsorted(band_edges(item_count, head_size), indexes, side="right")


def sample_rows(item_count: int, head_size: int, events: int, seed: int) -> RowSample:
    """Every row of a small log. Otherwise, as many from each doubling of the index, within which rows are alike."""
    if events <= _ALL_ROWS_UP_TO:
        return RowSample(np.arange(item_count), np.ones(item_count))
    random, rows, weights = np.random.default_rng(seed), [], []
    edges = {0, *band_edges(item_count, head_size), item_count, *(2**power for power in range(item_count.bit_length()))}
    for start, stop in pairwise(sorted(edges)):
        size = min(stop - start, _ROWS_PER_STRATUM)
        rows.append(start + np.sort(random.choice(stop - start, size, replace=False)))
        weights.append(np.full(size, (stop - start) / size))
    return RowSample(np.concatenate(rows), np.concatenate(weights))


def measure_sizes(tables: Tables, sample: RowSample, cuts: Sequence[Cut]) -> Iterator[Finding]:
    """Mass is that of the tail columns, which are all that CAPE reads."""
    bands = band_of(sample.rows, len(tables.events), tables.head_size)
    groups = {"": sample.weights} | {f"/{name}": sample.weights * (bands == band) for band, name in enumerate(BANDS)}
    sides = {"user": tables.both(USER), "sequence": tables.both(SEQUENCE)}
    for cut in cuts:
        for name, (tail, head) in sides.items():
            kept, entries = cut_table(tail, head, sample.rows, cut)
            mass = row_sums(kept)
            for suffix, weights in groups.items():
                figures = {
                    "entries": weights @ entries,
                    "bytes": weights @ (ENTRY_BYTES * entries + ROW_BYTES),
                    "rows_cut": weights @ (kept.largest_dropped > 0),
                    "mass_kept": weights @ mass / whole if (whole := weights @ kept.total) else 1,
                }
                for metric, value in figures.items() if weights.any() else ():
                    yield Finding(*cut, f"{name}_{metric}{suffix}", float(value), estimated=sample.is_partial)
