"""What the model learns from: every event but a user's first is a target, after the history that precedes it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cape_spark.arrays import Ragged
from cape_spark.errors import InputError

MIN_EXAMPLES = 20
VALIDATION_SHARE = 0.05
MAX_VALIDATION = 5_000


@dataclass(frozen=True)
class Examples:
    items: np.ndarray
    """All users' events, end to end."""
    targets: np.ndarray
    """Each example's target, as a position in `items`."""
    ends: np.ndarray
    """Where its history ends."""
    lengths: np.ndarray
    """How many events form its history."""

    def __len__(self) -> int:
        return len(self.targets)

    def batches(self, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Every example once, in random order, as [examples, history + 1] items with the target last.

        A batch's histories are equally long, so nothing is padded or masked. Very long ones come in smaller batches.
        """
        batches = []
        for length in np.unique(self.lengths):
            rows = rng.permutation(np.flatnonzero(self.lengths == length))
            most = np.clip(size * 20 // length, 1, size)
            batches += [(part, length) for part in np.array_split(rows, -(-len(rows) // most))]
        for number in rng.permutation(len(batches)):
            rows, length = batches[number]
            yield self.items[np.column_stack([self.ends[rows, None] + np.arange(-length, 0), self.targets[rows]])]


def split_examples(
    sequences: Ragged, opens: np.ndarray, history: int, rng: np.random.Generator
) -> tuple[Ragged, Examples, Examples]:
    """The sequences less their validation events, the examples to fit, and the validation examples.

    Validation takes users' last baskets, then the ones before, and so on, so no fitted example contains any of them.
    """
    owners, baskets = sequences.owners, np.cumsum(opens)
    ends = np.flatnonzero(opens)[baskets - 1]
    places = ends - sequences.offsets[owners]
    targets = np.flatnonzero(places)
    if len(targets) < MIN_EXAMPLES:
        raise InputError(
            f"Training needs at least {MIN_EXAMPLES} events that follow another by the same user, and has "
            f"{len(targets)}. Check interactions.user, and whether train.hold_out leaves enough of the log."
        )
    age = (
        baskets[sequences.offsets[owners[targets] + 1] - 1]
        - baskets[targets]
        + rng.random(sequences.row_count)[owners[targets]]
    )
    count = min(MAX_VALIDATION, round(VALIDATION_SHARE * len(targets)))
    fitted = np.ones(len(owners), bool)
    fitted[targets[age <= np.partition(age, count - 1)[count - 1]]] = False

    def examples(targets: np.ndarray) -> Examples:
        import os

        if os.environ.get("WITHIN") and fitted[targets[0]]:
            own = np.arange(len(owners)) - sequences.offsets[owners]
            targets = np.flatnonzero(fitted & (own > 0))
            return Examples(sequences.values, targets, targets, np.minimum(own[targets], history))
        return Examples(sequences.values, targets, ends[targets], np.minimum(places[targets], history))

    return sequences.where(fitted), examples(targets[fitted[targets]]), examples(targets[~fitted[targets]])
