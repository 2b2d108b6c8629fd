"""A user's own past."""

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.log.histories import HALF_LIVES, Requests
from cape_spark.ranking.inputs import Inputs

USUAL_HALF_LIFE = 60.0


def buy_again(
    inputs: Inputs, requests: Requests, held: np.ndarray, count: int, half_life: float = USUAL_HALF_LIFE
) -> np.ndarray:
    """The items that the user had most, where an event's weight halves every `half_life` days."""
    assert requests.past
    items = requests.past.items
    barred = Ragged(np.arange(len(held) + 1) * held.shape[1], np.sort(held, axis=1).ravel())
    is_new = ~items.within(barred.where(barred.values != PAD)) & ~items.within(requests.seen)
    return warmest(requests, count, half_life, is_new & inputs.recommendable[items.values])[0]


def warmest(requests: Requests, count: int, half_life: float, keep: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[requests, count]: the warmest of the past's items that `keep` marks, then the latest, and their warmth."""
    assert requests.past
    items, warmth, age = requests.past.items.where(keep), *(values[keep] for values in requests.past[1:])
    warmth, owners = warmth[:, HALF_LIVES.index(half_life)], items.owners
    order = np.lexsort([age, -warmth, owners])
    places = np.arange(len(order)) - items.offsets[owners]
    first = places < count
    best, weights = np.full((len(requests), count), PAD, np.int32), np.zeros((len(requests), count))
    best[owners[first], places[first]] = items.values[order[first]]
    weights[owners[first], places[first]] = warmth[order[first]]
    return best, weights
