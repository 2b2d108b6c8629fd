"""The semantic IDs as a trie in flat arrays, which is built once and read through memory maps."""

from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD, Ragged, offsets_of
from cape_spark.errors import InputError

ENDED = -1
"""The code that pads a short ID to the trie's depth, so that all leaves lie on one level. It sorts first."""
MAX_DEPTH = 32
MAX_NODES = 2**31 - 1


class Trie(NamedTuple):
    """Every item's tokens, and the prefixes of the recommendable items' IDs.

    Nodes are numbered level by level from the root, 0, and siblings are consecutive. The arrays may be read-only.
    """

    token_offsets: np.ndarray  # int64 [items + 1]
    token_values: np.ndarray  # int32
    semantic_id: np.ndarray  # int32 [items]: equal for items that share an ID, PAD for those with none
    recommendable: np.ndarray  # bool [items]: eligible, and has an ID
    leaf: np.ndarray  # int32 [items]: the node where the item's ID ends, PAD unless it is recommendable
    codebook_offsets: np.ndarray  # int64 [depth + 1]
    codebook_values: np.ndarray  # int32
    nested_item: np.ndarray  # int32 [0 or 1]: an item whose ID is a prefix of another's

    code: np.ndarray  # int32 [nodes]: the place of the node's last token in its codebook, or ENDED
    parent: np.ndarray  # int32 [nodes]
    first_item: np.ndarray  # int32 [nodes]: the lowest index under the node, which breaks ties
    forks: np.ndarray  # bool [nodes]: whether more than one ID lies under the node
    first_child: np.ndarray  # int32 [inner nodes + 1]: a node's children end where the next node's begin
    most_children: np.ndarray  # int32 [depth]: the most children that a node of each level has
    leaf_offsets: np.ndarray  # int64 [leaves + 1]
    leaf_items: np.ndarray  # int32

    @property
    def depth(self) -> int:
        return len(self.most_children)

    @property
    def tokens(self) -> Ragged:
        """Each item's token ids."""
        return Ragged(self.token_offsets, self.token_values)

    @property
    def codebooks(self) -> Ragged:
        """For each level, the token ids that any semantic ID uses there, ascending."""
        return Ragged(self.codebook_offsets, self.codebook_values)

    def items_at(self, leaves: np.ndarray) -> Ragged:
        """The items of each of these nodes, ascending."""
        return Ragged(self.leaf_offsets, self.leaf_items).take(leaves - (len(self.first_child) - 1))

    def within(self, items: np.ndarray) -> "Trie | None":
        """The trie that only these ascending items would give, at a cost that follows their number; None if empty."""
        items = items[self.recommendable[items]]
        if not len(items):
            return None
        items = items[np.argsort(self.leaf[items], kind="stable")]
        lineage = [self.leaf[items]]
        for _ in range(self.depth - 1):
            lineage.append(self.parent[lineage[-1]])
        return self._replace(**_link_nodes(items, self.code[np.array(lineage[::-1])], len(self.leaf)))


def build_trie(tokens: Ragged, eligible: np.ndarray) -> Trie:
    """Row i of `tokens` holds the token ids of the item with index i, and is empty if it has no semantic ID."""
    recommendable = eligible & (tokens.lengths > 0)
    if not recommendable.any():
        raise InputError("No item can be recommended: none is in both backbone.semantic_ids and recommend.eligible.")
    codebooks, codes = _split_levels(tokens)

    items = _sort_by_codes(np.flatnonzero(tokens.lengths).astype(np.int32), codebooks, codes)
    codes = codes[:, items]
    shared = _shared_levels(codes)
    semantic_id = np.full(len(eligible), PAD, np.int32)
    semantic_id[items] = np.cumsum(shared < len(codes), dtype=np.int32) - 1
    # An ID sorts just before those that extend it.
    nested = items[:-1][(shared[1:] < len(codes)) & (shared[1:] == tokens.lengths[items[:-1]])]

    if not (kept := recommendable[items]).all():
        items, codes = items[kept], codes[:, kept]
    return Trie(
        token_offsets=tokens.offsets,
        token_values=tokens.values.astype(np.int32, copy=False),
        semantic_id=semantic_id,
        codebook_offsets=offsets_of(np.array([len(codebook) for codebook in codebooks])),
        codebook_values=np.concatenate(codebooks).astype(np.int32),
        nested_item=nested[:1].copy(),
        **_link_nodes(items, codes, len(eligible)),
    )


def _split_levels(tokens: Ragged) -> tuple[list[np.ndarray], np.ndarray]:
    """Each level's codebook, and the items' codes as [depth, items]."""
    lengths = tokens.lengths
    depth = int(lengths.max())
    if depth > MAX_DEPTH:
        raise InputError(f"An ID in backbone.semantic_ids has {depth} tokens; the limit is {MAX_DEPTH}.")
    codebooks, codes = [], np.full((depth, len(lengths)), ENDED, np.int32)
    for level in range(depth):
        reaches = lengths > level
        level_tokens = tokens.values[tokens.offsets[:-1][reaches] + level]
        used = np.bincount(level_tokens) > 0
        codebooks.append(np.flatnonzero(used))
        codes[level, reaches] = (np.cumsum(used, dtype=np.int32) - 1)[level_tokens]
    return codebooks, codes


def _sort_by_codes(items: np.ndarray, codebooks: list[np.ndarray], codes: np.ndarray) -> np.ndarray:
    """The items by ID and then by index. One sort of packed keys is several times faster than one sort a level."""
    keys = np.zeros(len(items), np.int64)
    for codebook, level_codes in zip(codebooks, codes, strict=True):
        radix = len(codebook) + 1
        if (int(keys.max()) + 1) * radix >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys *= radix
        keys += level_codes[items] - ENDED
    return items[np.argsort(keys, kind="stable")]


def _shared_levels(codes: np.ndarray) -> np.ndarray:
    """How many leading codes each of the sorted IDs shares with the one before it."""
    shared, same = np.zeros(codes.shape[1], np.int8), np.ones(codes.shape[1] - 1, bool)
    for level_codes in codes:
        same &= level_codes[1:] == level_codes[:-1]
        shared[1:] += same
    return shared


def _link_nodes(items: np.ndarray, codes: np.ndarray, catalog_size: int) -> dict[str, np.ndarray]:
    """The arrays that follow from the recommendable items, which are sorted by ID and in step with `codes`.

    A node is a run of those items, and begins where they stop sharing it.
    """
    shared = _shared_levels(codes)
    code, parent, first_item = [np.zeros(1, np.int32)], [np.zeros(1, np.int32)], [items.min(keepdims=True)]
    new_id = shared < len(codes)
    forks, child_counts = [np.array([new_id.sum() > 1])], []
    first_parent = 0
    for level, level_codes in enumerate(codes):
        starts = np.flatnonzero(shared <= level)
        eldest = shared[starts] < level
        eldest[0] = True
        if first_parent + len(code[-1]) + len(starts) > MAX_NODES:
            raise InputError(f"The IDs in backbone.semantic_ids have more than {MAX_NODES:,} distinct prefixes.")
        parent.append(np.cumsum(eldest, dtype=np.int32) + (first_parent - 1))
        first_parent += len(code[-1])
        code.append(level_codes[starts])
        first_item.append(np.minimum.reduceat(items, starts))
        forks.append(np.add.reduceat(new_id, starts, dtype=np.int32) > 1)
        child_counts.append(np.diff(np.flatnonzero(eldest), append=len(starts)).astype(np.int32))
    leaf = np.full(catalog_size, PAD, np.int32)
    leaf[items] = np.cumsum(new_id, dtype=np.int32) + (first_parent - 1)
    return {
        "recommendable": leaf != PAD,
        "leaf": leaf,
        "leaf_items": items,
        "code": np.concatenate(code),
        "parent": np.concatenate(parent),
        "first_item": np.concatenate(first_item),
        "forks": np.concatenate(forks),
        "first_child": np.cumsum(np.concatenate([np.ones(1, np.int32), *child_counts]), dtype=np.int32),
        "most_children": np.array([counts.max() for counts in child_counts], np.int32),
        "leaf_offsets": np.append(starts, len(items)),
    }
