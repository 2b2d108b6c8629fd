"""Adding tail items to the beam."""

from collections.abc import Callable

import numpy as np

from cape_spark.log.histories import Requests
from cape_spark.ranking.sums import largest_sums, plain_mix
from cape_spark.ranking.tables import Tables

Expander = Callable[[Requests, np.ndarray], np.ndarray]
"""From a batch and its beam's items, int32 [requests, places], to the items to add, int32 [requests, expansion].

Both are padded with `PAD`. The added items come best first, and are never seen, in the beam or unrecommendable.
"""


def expand_by_users(
    tables: Tables, recommendable: np.ndarray, count: int, requests: Requests, beam: np.ndarray
) -> np.ndarray:
    """The tail items with the largest S > 0, where S(c) is the sum of U[i, c] over the history."""
    return largest_sums(tables.user, plain_mix(requests.history), count, beam, requests.seen, recommendable)
