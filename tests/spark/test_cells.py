import pickle

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cape_spark.spark.cells import Squeezed


@given(arrays(st.sampled_from([np.int8, np.int32, np.int64, np.uint64]), st.integers(1, 5)))
def test_a_table_comes_back_as_it_was(values):
    gaps = pa.array(values, mask=values == 0)
    rows = pa.table({"text": values.astype(str), "whole": values, "gaps": gaps, "real": values / 3})
    for some in (rows, rows.select(["whole"])):
        assert pickle.loads(pickle.dumps(Squeezed.of(some), protocol=5)).table() == some
