"""Rows of different lengths, as two flat arrays."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

PAD = -1
"""Fills the unused places of a rectangular array of indexes."""


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each of these consecutive runs starts, and last where the final one ends; int64."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def positions_of(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def shared_count(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How many items each pair of padded rows has in common."""
    both = np.sort(np.hstack([first, second]), axis=1)
    return np.count_nonzero((both[:, 1:] == both[:, :-1]) & (both[:, 1:] != PAD), axis=1)


class Ragged(NamedTuple):
    """Row i is `values[offsets[i]:offsets[i + 1]]`. Offsets are int64 and start at 0. Kernels take it as it is."""

    offsets: np.ndarray
    values: np.ndarray

    @staticmethod
    def from_lists(rows: Iterable[Sequence[int]]) -> "Ragged":
        rows = list(rows)
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return Ragged(offsets_of(lengths), np.fromiter(chain.from_iterable(rows), np.int32))

    @staticmethod
    def from_rows(rows: np.ndarray) -> "Ragged":
        """Of a rectangular array, with any `PAD` left in."""
        return Ragged(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())

    @staticmethod
    def joined(parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(offsets_of(lengths), np.concatenate([part.values for part in parts]))

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def owners(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(self.row_count), self.lengths)

    def row(self, number: int) -> np.ndarray:
        return self.values[self.offsets[number] : self.offsets[number + 1]]

    def take(self, rows: np.ndarray) -> "Ragged":
        """These rows, given by number, in this order."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return Ragged(offsets_of(lengths), self.values[positions_of(starts, lengths)])

    def where(self, keep: np.ndarray) -> "Ragged":
        """The same rows, with only the values that `keep` marks."""
        return Ragged(offsets_of(keep)[self.offsets], self.values[keep])

    def within(self, others: "Ragged") -> np.ndarray:
        """Marks the values that the same row of `others`, whose rows are ascending, holds too."""
        known = np.append(others.owners << 32 | others.values, np.iinfo(np.int64).max)
        keys = self.owners << 32 | self.values
        return known[np.searchsorted(known, keys)] == keys

    def padded(self) -> np.ndarray:
        """int32 [rows, the longest row or 1], with `PAD` on the right."""
        used = np.arange(self.lengths.max(initial=1)) < self.lengths[:, None]
        padded = np.full(used.shape, PAD, np.int32)
        padded[used] = self.values
        return padded
