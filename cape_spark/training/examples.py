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
    As in serving, its histories stop before the basket. `opens` marks each basket's first event.
    """
    owners, baskets = sequences.owners, np.cumsum(opens)
    ends = np.flatnonzero(opens)[baskets - 1]
    places = ends - sequences.offsets[owners]
    targets = np.flatnonzero(places)
    if len(targets) < MIN_EXAMPLES:
        raise InputError(
            f"Training needs at least {MIN_EXAMPLES} events that follow an earlier one by the same user, and has "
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

    # Fitting also on histories that reach into the target's basket gave more validation hits than stopping before it.
    own = np.arange(len(owners)) - sequences.offsets[owners]
    to_fit, held_out = np.flatnonzero(fitted & (own > 0)), np.flatnonzero(~fitted)
    if not len(to_fit):
        raise InputError("Training needs more than the one basket that it must validate on. Check interactions.user.")
    return (
        sequences.where(fitted),
        Examples(sequences.values, to_fit, to_fit, np.minimum(own[to_fit], history)),
        Examples(sequences.values, held_out, ends[held_out], np.minimum(places[held_out], history)),
    )
