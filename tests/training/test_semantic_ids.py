import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cape_spark.training import semantic_ids as module
from cape_spark.training.semantic_ids import LAST_CODEBOOK, codebook_sizes, make_unique, semantic_ids


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1))
def test_the_last_code_counts_the_earlier_items_with_the_same_codes(codes):
    expected = [[*own, codes[:item].count(own)] for item, own in enumerate(codes)]
    assert make_unique(np.array(codes)).tolist() == expected


def test_thousands_of_equal_embeddings_get_a_further_code_and_not_a_huge_codebook():
    codes = semantic_ids(np.zeros((3000, 4), np.float32), np.random.default_rng(0))
    assert len(np.unique(codes, axis=0)) == 3000
    assert codes.max(axis=0).tolist() == [0, 0, 2, LAST_CODEBOOK - 1]


@pytest.mark.parametrize("items", [1, 2, 7, 300])
def test_every_item_gets_an_id_of_its_own(items):
    rng = np.random.default_rng(items)
    codes = semantic_ids(rng.standard_normal((items, 5), np.float32), rng)
    assert len(np.unique(codes, axis=0)) == items


def test_the_first_code_follows_the_coarse_structure_and_the_second_the_residual(monkeypatch):
    monkeypatch.setattr(module, "codebook_sizes", lambda _: [2, 2])
    monkeypatch.setattr(module, "SAMPLE", 30)
    coarse, fine = np.arange(100) % 2, np.arange(100) // 2 % 2
    lengths = 2.0 ** (np.arange(100) % 7)[:, None]
    embeddings = lengths * np.column_stack([coarse, 1 - coarse, 0.1 * (2 * fine - 1)])
    codes = semantic_ids(embeddings.astype(np.float32), np.random.default_rng(0))
    assert ((codes[:, 0] == codes[0, 0]) == (coarse == 0)).all()
    assert ((codes[:, 1] == codes[0, 1]) == (fine == 0)).all()


def test_codebooks_grow_with_the_catalog():
    assert [codebook_sizes(items) for items in (1, 400, 20_000, 1_000_000)] == [
        [1, 32],
        [100, 100],
        [1024, 128],
        [1024, 128, 128],
    ]
