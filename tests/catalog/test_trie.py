import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from cape_spark.arrays import PAD, Ragged
from cape_spark.catalog.trie import ENDED, build_trie
from cape_spark.errors import InputError

CATALOGS = st.lists(st.tuples(st.lists(st.integers(5, 7), max_size=3).map(tuple), st.booleans()), min_size=1)


def walk(trie, node=0, level=0, prefix=()):
    """Each node with the tokens that lead to it, and the items under it."""
    if level == trie.depth:
        items = trie.items_at(np.array([node])).values.tolist()
        assert (trie.leaf[items] == node).all()
        return [(node, prefix, items)]
    below, items = [], []
    for child in range(trie.first_child[node], trie.first_child[node + 1]):
        assert trie.parent[child] == node
        token = () if trie.code[child] == ENDED else (trie.codebooks.row(level)[trie.code[child]],)
        nodes = walk(trie, child, level + 1, prefix + token)
        below, items = below + nodes, items + nodes[0][2]
    assert trie.first_child[node + 1] - trie.first_child[node] <= trie.most_children[level]
    return [(node, prefix, items), *below]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(CATALOGS)
def test_the_trie_holds_exactly_the_recommendable_ids(catalog):
    ids, eligible = zip(*catalog, strict=True)
    recommendable = [item for item, codes in enumerate(ids) if codes and eligible[item]]
    assume(recommendable)

    trie = build_trie(Ragged.from_lists(ids), np.array(eligible))
    nodes = walk(trie)

    assert np.flatnonzero(trie.recommendable).tolist() == sorted(nodes[0][2]) == recommendable
    for node, prefix, items in nodes:
        assert trie.first_item[node] == min(items)
        assert trie.forks[node] == (len({ids[item] for item in items}) > 1)
        assert all(ids[item][: len(prefix)] == prefix for item in items)
        if node >= len(trie.first_child) - 1:
            assert items == [item for item in recommendable if ids[item] == prefix]
    for level in range(trie.depth):
        assert trie.codebooks.row(level).tolist() == sorted({codes[level] for codes in ids if len(codes) > level})
    distinct = sorted(set(ids) - {()})
    assert trie.semantic_id.tolist() == [distinct.index(codes) if codes else PAD for codes in ids]
    nested = {codes[:length] for codes in ids for length in range(1, len(codes))} & set(ids)
    assert {ids[item] for item in trie.nested_item} <= nested
    assert len(trie.nested_item) == bool(nested)


def test_ids_too_long_for_one_key_stay_apart():
    codes = np.random.default_rng(0).integers(8192, size=(5000, 8))
    codes[1::2, :7] = codes[::2, :7]

    trie = build_trie(Ragged.from_lists(codes), np.ones(len(codes), bool))

    np.testing.assert_array_equal(trie.semantic_id, np.unique(codes, axis=0, return_inverse=True)[1])


@pytest.mark.parametrize(
    ("ids", "eligible", "message"),
    [([[4], []], [False, True], "No item can be recommended"), ([range(33)], [True], "33 tokens; the limit is 32")],
)
def test_a_catalog_that_cannot_be_searched_is_refused(ids, eligible, message):
    with pytest.raises(InputError, match=message):
        build_trie(Ragged.from_lists(ids), np.array(eligible))


def test_what_the_driver_needs_imports_no_torch():
    script = "import sys, cape_spark.backbone.prompts, cape_spark.backbone.checkpoint; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("seed", range(20))
def test_a_trie_within_some_items_is_the_one_that_they_would_build(seed):
    random = np.random.default_rng(seed)
    tokens = Ragged.from_lists([[0], *(random.integers(3, size=random.integers(5)).tolist() for _ in range(40))])
    eligible, own = random.random((2, 41)) < 0.7
    eligible[0] = own[0] = True
    whole = build_trie(tokens, eligible)

    np.testing.assert_equal(whole.within(np.flatnonzero(own).astype(np.int32)), build_trie(tokens, eligible & own))
    assert whole.within(np.flatnonzero(~eligible)) is None
