"""From the leaves that a search ends on to each request's items."""

import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.catalog.trie import Trie
from cape_spark.compiled import compiled


def unseen_items(trie: Trie, leaves: np.ndarray, owners: np.ndarray, seen: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """The items in the row of `leaves` that `owners` gives each request, and how many they are.

    They are distinct, unseen and ascending, and `PAD` follows them.
    """
    items = _items_at(leaves, len(trie.first_child) - 1, Ragged(trie.leaf_offsets, trie.leaf_items))
    items.view(np.uint32).sort(axis=1)  # unsigned, PAD comes last
    return _without(items, owners, seen)


@compiled
def _items_at(leaves: np.ndarray, first_leaf: int, by_leaf: Ragged) -> np.ndarray:
    offsets, most = by_leaf.offsets, 1
    for row in leaves:
        count = 0
        for leaf in row:
            if leaf != PAD:
                count += offsets[leaf - first_leaf + 1] - offsets[leaf - first_leaf]
        most = max(most, count)
    items = np.full((len(leaves), most), PAD, np.int32)
    for prompt in range(len(leaves)):
        count = 0
        for leaf in leaves[prompt]:
            if leaf != PAD:
                for entry in range(offsets[leaf - first_leaf], offsets[leaf - first_leaf + 1]):
                    items[prompt, count] = by_leaf.values[entry]
                    count += 1
    return items


@compiled
def _without(items: np.ndarray, owners: np.ndarray, seen: Ragged) -> tuple[np.ndarray, np.ndarray]:
    kept, counts = np.full((len(owners), items.shape[1]), PAD, np.int32), np.zeros(len(owners), np.int64)
    for request, owner in enumerate(owners):
        entry, end, last, count = seen.offsets[request], seen.offsets[request + 1], PAD, 0
        for item in items[owner]:
            while entry < end and seen.values[entry] < item:
                entry += 1
            if item > last and (entry == end or seen.values[entry] != item):
                kept[request, count] = last = item
                count += 1
        counts[request] = count
    return kept, counts
