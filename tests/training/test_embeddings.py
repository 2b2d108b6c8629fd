import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cape_spark.arrays import Ragged
from cape_spark.training.embeddings import WINDOW, cooccurrence_product, embed_items


@given(st.lists(st.lists(st.integers(0, 7), max_size=25), max_size=6))
def test_the_product_is_that_of_the_plainly_counted_matrix(sequences):
    matrix = np.zeros((8, 8))
    for items in sequences:
        for place, item in enumerate(items):
            for other_place, other in enumerate(items):
                if item != other and abs(place - other_place) <= WINDOW:
                    matrix[item, other] += 1 / abs(place - other_place)
    vectors = np.random.default_rng(0).standard_normal((8, 3), np.float32)
    np.testing.assert_allclose(cooccurrence_product(Ragged.from_lists(sequences), vectors), matrix @ vectors, atol=1e-4)


def test_an_items_nearest_neighbour_shares_its_topic_and_a_lone_item_gets_zeros():
    rng = np.random.default_rng(0)
    sequences = [(20 * (user % 10) + rng.integers(20, size=6)).tolist() for user in range(500)]
    vectors = embed_items(Ragged.from_lists([*sequences, [200, 200]]), 201, rng)
    assert not vectors[200].any()
    directions = vectors[:200] / np.linalg.norm(vectors[:200], axis=1, keepdims=True)
    nearest = (directions @ directions.T - 2 * np.eye(200)).argmax(axis=1)
    assert (nearest // 20 == np.arange(200) // 20).all()
