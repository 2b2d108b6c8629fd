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
    lengths: np.ndarray
    """How many events before the target form its history."""

    def __len__(self) -> int:
        return len(self.targets)

    def batches(self, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Every example once, in random order, as [examples, history + 1] items with the target last.

        A batch's histories are equally long, so nothing is padded or masked. Very long ones come in smaller batches.
        """
        batches = []
        for length in np.unique(self.lengths):
            targets = rng.permutation(self.targets[self.lengths == length])
            most = np.clip(size * 20 // length, 1, size)
            batches += [(part, length) for part in np.array_split(targets, -(-len(targets) // most))]
        for number in rng.permutation(len(batches)):
            targets, length = batches[number]
            yield self.items[targets[:, None] + np.arange(-length, 1)]


def split_examples(sequences: Ragged, history: int, rng: np.random.Generator) -> tuple[Ragged, Examples, Examples]:
    """The sequences less their validation events, the examples to fit, and the validation examples.

    Validation takes users' last events, then the ones before, and so on, so no fitted example contains any of them.
    """
    owners = sequences.owners
    places = np.arange(len(owners)) - sequences.offsets[owners]
    targets = np.flatnonzero(places)
    if len(targets) < MIN_EXAMPLES:
        raise InputError(
            f"Training needs at least {MIN_EXAMPLES} events that follow another by the same user, and has "
            f"{len(targets)}. Check interactions.user, and whether train.hold_out leaves enough of the log."
        )
    age = (sequences.lengths + rng.random(sequences.row_count))[owners[targets]] - places[targets]
    count = min(MAX_VALIDATION, round(VALIDATION_SHARE * len(targets)))
    fitted = np.ones(len(owners), bool)
    fitted[targets[np.argpartition(age, count)[:count]]] = False

    def examples(targets: np.ndarray) -> Examples:
        return Examples(sequences.values, targets, np.minimum(places[targets], history))

    return sequences.where(fitted), examples(targets[fitted[targets]]), examples(targets[~fitted[targets]])
