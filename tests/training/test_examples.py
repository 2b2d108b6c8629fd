import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cape_spark.arrays import Ragged, offsets_of
from cape_spark.errors import InputError
from cape_spark.training.examples import split_examples


def distinct_events(lengths):
    return Ragged(offsets_of(np.array(lengths)), np.arange(sum(lengths), dtype=np.int32))


def rows_of(examples, size=4):
    return [row for batch in examples.batches(size, np.random.default_rng(0)) for row in batch.tolist()]


@given(st.lists(st.integers(0, 30), max_size=20), st.integers(1, 25))
def test_every_event_after_a_users_first_is_one_example_and_validation_leaks_nowhere(lengths, history):
    sequences = distinct_events([*lengths, 25])
    fitted, examples, validation = split_examples(
        sequences, np.ones(len(sequences.values), bool), history, np.random.default_rng(0)
    )
    users = [sequences.row(user).tolist() for user in range(sequences.row_count)]
    expected = [items[max(0, place - history) : place + 1] for items in users for place in range(1, len(items))]
    assert sorted(rows_of(examples) + rows_of(validation)) == sorted(expected)

    held_out = {row[-1] for row in rows_of(validation)}
    assert len(held_out) == round(0.05 * len(expected))
    assert held_out == set(sequences.values) - set(fitted.values)
    assert held_out.isdisjoint(item for row in rows_of(examples) for item in row)


def test_validation_takes_whole_baskets_and_its_histories_stop_before_them():
    sequences = distinct_events([12] * 10)
    _, examples, validation = split_examples(sequences, sequences.values % 4 == 0, 3, np.random.default_rng(0))
    first = min(row[-1] for row in rows_of(validation))
    assert sorted(rows_of(validation)) == [[first - 3, first - 2, first - 1, first + step] for step in range(4)]
    assert first % 12 == 8
    assert [0, 1, 2] in rows_of(examples)


def test_long_histories_come_in_smaller_batches():
    _, examples, _ = split_examples(distinct_events([400] * 20), np.ones(8000, bool), 200, np.random.default_rng(0))
    sizes = [(len(batch), batch[:, :-1].size) for batch in examples.batches(16, np.random.default_rng(0))]
    assert max(rows for rows, _ in sizes) <= 16
    assert max(events for _, events in sizes) <= 16 * 20


def test_users_with_one_event_each_are_refused():
    with pytest.raises(InputError, match="at least 20 events that follow an earlier one"):
        split_examples(distinct_events([1] * 100), np.ones(100, bool), 10, np.random.default_rng(0))
