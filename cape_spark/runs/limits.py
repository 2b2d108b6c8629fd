"""Sizes that are each allowed, but that together would exhaust a worker."""

import numpy as np

from cape_spark.catalog.trie import Trie
from cape_spark.errors import InputError
from cape_spark.settings.lists import RecommendSettings

_MOST_PAIRS = 2**21  # a request's every candidate attends to its every history item
_WIDEST_POOL = 2**15
_PLACES_PER_TASK = 2**23  # a place in a pool takes about 100 bytes


def check_sizes(settings: RecommendSettings) -> None:
    if (pairs := settings.history * pool_width(settings, None)) > _MOST_PAIRS:
        raise InputError(
            "One user would take gigabytes: recommend.history times the sum of recommend.expansion and "
            f"recommend.beam_width (or top_k, if larger) is {pairs:,}, and the limit is {_MOST_PAIRS:,}."
        )


def pool_width(settings: RecommendSettings, trie: Trie | None) -> int:
    """The most items in one request's pool: a beam holds every item of its semantic IDs."""
    beam = max(settings.beam_width, settings.top_k)
    if trie is None:
        return beam + settings.expansion
    sharing = np.sort(np.diff(trie.leaf_offsets))[-beam:]
    if (width := int(sharing.sum()) + settings.expansion) > _WIDEST_POOL:
        raise InputError(
            f"Up to {sharing[-1]:,} items share one ID in backbone.semantic_ids, so one user's pool could hold "
            f"{width:,}, and the limit is {_WIDEST_POOL:,}. Tell such items apart by a further code, or leave them "
            "out of recommend.eligible."
        )
    return width


def most_requests(width: int) -> int:
    """For one task."""
    return _PLACES_PER_TASK // width
