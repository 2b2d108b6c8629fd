"""A user's own past."""

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.compiled import compiled
from cape_spark.log.histories import HALF_LIVES, Requests
from cape_spark.ranking.inputs import Inputs

USUAL_HALF_LIFE = 60.0


def buy_again(
    inputs: Inputs, requests: Requests, held: np.ndarray, count: int, half_life: float = USUAL_HALF_LIFE
) -> np.ndarray:
    """The items that the user had most, where an event's weight halves every `half_life` days."""
    assert requests.past
    items = requests.past.items
    barred = Ragged.from_rows(np.sort(held, axis=1))
    is_new = ~items.within(barred.where(barred.values != PAD)) & ~items.within(requests.seen)
    return warmest(requests, count, half_life, is_new & inputs.recommendable[items.values])[0]


def warmest(requests: Requests, count: int, half_life: float, keep: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[requests, count]: the warmest of the past's items that `keep` marks, then the latest, and their warmth."""
    assert requests.past
    items, warmth, age = requests.past
    return _warmest(items, warmth[:, HALF_LIVES.index(half_life)], age, keep, count)


@compiled
def _warmest(
    items: Ragged, warmth: np.ndarray, age: np.ndarray, keep: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    shape = len(items.offsets) - 1, count
    best, weights, ages = np.full(shape, PAD, np.int32), np.zeros(shape), np.empty(count)
    for request in range(len(best) if count else 0):
        listed = 0
        for entry in range(items.offsets[request], items.offsets[request + 1]):
            if not keep[entry]:
                continue
            place = listed
            while place and (warmth[entry], -age[entry]) > (weights[request, place - 1], -ages[place - 1]):
                if place < count:
                    best[request, place], ages[place] = best[request, place - 1], ages[place - 1]
                    weights[request, place] = weights[request, place - 1]
                place -= 1
            if place < count:
                best[request, place], weights[request, place] = items.values[entry], warmth[entry]
                ages[place], listed = age[entry], min(listed + 1, count)
    return best, weights
