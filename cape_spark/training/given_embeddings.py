"""The item embeddings that a user gives in `train.embeddings`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from cape_spark.catalog.catalog import append_unknown
from cape_spark.catalog.semantic_ids import read_ids
from cape_spark.errors import InputError
from cape_spark.log.ids import MISSING, IdLookup, as_type
from cape_spark.storage.parquet import read_table
from cape_spark.storage.paths import StorePath

MAX_VALUES = 2**28


class Embeddings(NamedTuple):
    item_ids: list[object]
    """The log's items by index, and then those that only the table has, by id."""
    vectors: np.ndarray
    """float32 [items, dimensions]; zeros for the log's items that the table lacks."""
    missing: int
    """How many those are."""


def read_embeddings(source: StorePath, log_ids: pa.Array, most_items: int, min_match: float) -> Embeddings:
    distinct = read_ids(source, "item_id")
    matches = np.count_nonzero(IdLookup.of(log_ids).find(distinct) != MISSING)
    if not matches or matches < min_match * len(log_ids):
        raise InputError(
            f"train.embeddings has only {matches:,} of the log's {len(log_ids):,} items, such as "
            f"{log_ids[0].as_py()!r}. Check its item_id column, or lower checks.min_id_match."
        )
    item_count = len(log_ids) + len(distinct) - matches
    if item_count > most_items:
        raise InputError(f"train.embeddings and the log have {item_count:,} items, and the limit is {most_items:,}.")
    first = read_table(source, ["embedding"], ds.field("item_id") == distinct[0])["embedding"]
    if item_count * (dimensions := _vectors(first).shape[1]) > MAX_VALUES:
        raise InputError(
            f"train.embeddings has {dimensions:,} dimensions, and for {item_count:,} items the limit is "
            f"{MAX_VALUES // item_count:,}. Reduce them, for example by PCA."
        )

    rows = read_table(source, ["item_id", "embedding"])
    if len(rows) > len(distinct):
        raise InputError("train.embeddings lists an item twice, or has a row with no item_id.")
    ids = as_type(rows["item_id"], distinct.type)
    indexes, new = append_unknown(log_ids, ids)
    given = _vectors(rows["embedding"])
    vectors = np.zeros((item_count, given.shape[1]), np.float32)
    vectors[indexes] = given
    return Embeddings([*log_ids.to_pylist(), *ids.take(new).to_pylist()], vectors, len(log_ids) - int(matches))


def _vectors(column: pa.ChunkedArray) -> np.ndarray:
    kind = getattr(column.type, "value_type", pa.null())
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        values = pc.list_flatten(column).cast(pa.float32(), safe=False).to_numpy()
        if 0 < lengths.min() == lengths.max() and np.isfinite(values).all():
            return values.reshape(len(column), -1)
    raise InputError("Every embedding in train.embeddings must be a list of finite numbers, and all equally long.")
