"""What the users of a batch of requests did next."""

from typing import NamedTuple

import numpy as np


class Targets(NamedTuple):
    items: np.ndarray
    """int32: the next event's item, or `PAD` where the catalog lacks it, which makes it a tail target and a miss."""
    is_repeat: np.ndarray
    """bool: whether the user had that item before, however long ago."""
    users: np.ndarray
    """Any integers. All of a user's requests are in one batch, next to each other."""
