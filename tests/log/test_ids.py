from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cape_spark.log.ids import MISSING, IdLookup, as_type, encode, flat, sample_draws
from tests.brute_force import id_order

TEXTS, INTEGERS = st.text(max_size=4), st.integers(-(2**63), 2**63 - 1)


@given(st.lists(TEXTS, min_size=1) | st.lists(INTEGERS, min_size=1) | st.lists(st.integers(-99, 99), min_size=1))
def test_encoding_orders_ids_and_loses_none(ids):
    distinct, places = encode(pa.array(ids))
    assert distinct.to_pylist() == sorted(set(ids), key=id_order)
    assert distinct.take(places).to_pylist() == ids


@given(st.lists(TEXTS, min_size=2, unique=True) | st.lists(INTEGERS, min_size=2, unique=True))
def test_the_lookup_finds_exactly_its_own_ids(ids):
    known = flat(pa.array(ids))[1:]
    assert IdLookup.of(known).find(pa.array(ids)).tolist() == [MISSING, *range(len(known))]


@pytest.mark.parametrize("kind", [np.int8, np.int32, np.int64, np.uint64])
def test_ids_at_the_ends_of_their_type_keep_it(kind):
    least, most = np.iinfo(kind).min, np.iinfo(kind).max
    for low, high in ((least, least + 70), (most - 70, most), (least, most)):
        distinct, places = encode(pa.array(np.array([high, low, high], kind)))
        assert (distinct, places.tolist()) == (pa.array(np.array([low, high], kind)), [1, 0, 1])


def test_text_matches_a_number_only_as_the_number_is_written():
    text = pa.array(["7", "007", "-3", "7.0", "x", str(2**31), str(-(2**31))])
    assert as_type(text, pa.int32()).to_pylist() == [7, None, -3, None, None, None, -(2**31)]
    assert as_type(text, pa.decimal128(38, 0))[5].as_py() == Decimal(2**31)
    assert as_type(pa.array([7]), pa.large_string()).to_pylist() == ["7"]


def test_a_sample_does_not_depend_on_the_ids_type():
    numbers = sample_draws(pa.array(range(2000)), seed=1)
    assert numbers.tolist() == sample_draws(pa.array(map(str, range(2000))), seed=1).tolist()
    assert 0.45 < (numbers < 0.5).mean() < 0.55
    assert 0.45 < (numbers < sample_draws(pa.array(range(2000)), seed=2)).mean() < 0.55


def test_unsigned_ids_are_found_over_their_whole_range():
    ids = [5, 2**63, 2**64 - 1]
    as_spark_reads_them = pa.array([Decimal(one) for one in (*ids, -1)], pa.decimal128(20, 0))
    assert IdLookup.of(pa.array(ids, pa.uint64())).find(as_spark_reads_them).tolist() == [0, 1, 2, MISSING]
    assert IdLookup.of(as_spark_reads_them).find(pa.array(ids, pa.uint64())).tolist() == [0, 1, 2]
