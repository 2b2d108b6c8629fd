"""`because`: which of a user's own items gave a listed item most co-occurrence."""

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.log.histories import Requests
from cape_spark.ranking.lists import Lists
from cape_spark.ranking.pool import Origin
from cape_spark.ranking.sources.cooccurrence import favourites
from cape_spark.ranking.sums import strongest_rows
from cape_spark.ranking.tables import HEAD, SEQUENCE, TAIL, USER, Tables


def reasons(tables: Tables, requests: Requests, lists: Lists) -> np.ndarray:
    """The history's item with the largest count in W, or else in U, and the latest among equals; `PAD` for none.

    For a ranker that reads the whole past, the user's favourites come next. Only the tables' mapped sides count.
    """
    found, origin = np.full(lists.items.shape, PAD, np.int32), lists.origin
    sought = np.where((origin == Origin.POPULAR.value) | (origin == Origin.FILLER.value), PAD, lists.items)
    by_side = {TAIL: np.where(sought >= tables.head_size, sought, PAD)}
    if HEAD + SEQUENCE in tables.sides:
        by_side[HEAD] = np.where(sought < tables.head_size, sought, PAD)
    for rows in [requests.history, *([favourites(requests)[0][:, ::-1].copy()] if requests.past else [])]:
        for name in (SEQUENCE, USER):
            for side, items in by_side.items():
                best = strongest_rows(tables.sides[side + name], rows, np.where(found == PAD, items, PAD))
                np.maximum(found, best, out=found)
    return found
