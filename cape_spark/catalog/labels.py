"""What a shop says of its items and users: attributes such as a category, and segments such as a country."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cape_spark.arrays import PAD, Ragged, offsets_of
from cape_spark.errors import InputError
from cape_spark.log.ids import MISSING, WITH_POINT, IdLookup, encode, flat
from cape_spark.storage.parquet import columns_of, read_table
from cape_spark.storage.paths import StorePath

SEGMENT = "segment"


class Segments(NamedTuple):
    segment_names: pa.Array
    """Text. Rows with no segment form one of their own, whose name is empty."""
    segment_offsets: np.ndarray
    segment_items: np.ndarray

    @staticmethod
    def of(items: np.ndarray, labels: pa.ChunkedArray) -> "Segments":
        """From the rows of `recommend.eligible`. A segment with no known item is left out."""
        names, numbers = read_segments(labels.filter(items != MISSING), "recommend.eligible")
        pairs = np.unique(numbers.astype(np.int64) << 32 | items[items != MISSING])
        return Segments(names, offsets_of(np.bincount(pairs >> 32)), pairs.astype(np.int32))

    def items(self, segment: int) -> np.ndarray:
        """Ascending."""
        return Ragged(self.segment_offsets, self.segment_items).row(segment)


def read_segments(labels: pa.ChunkedArray, setting: str) -> tuple[pa.Array, np.ndarray]:
    """The segments' names, and each row's place among them."""
    return _numbered(labels, f"{setting}: the column {SEGMENT}")


def read_attributes(table: StorePath, columns: Sequence[str], lookup: IdLookup, min_id_match: float) -> np.ndarray:
    """int32 [items + 1, columns + 1]: a number for each item's value, or `PAD`, and last one for all of them together.

    No two columns share a number.
    """
    given = columns_of(table)
    spelled = {name.lower(): name for name in given} | {name: name for name in given}
    names = [spelled.get(name, spelled.get(name.lower(), name)) for name in columns]
    try:
        rows = read_table(table, list(dict.fromkeys(["item_id", *names])))
    except InputError as error:
        raise InputError(f"recommend.max_per: {error}") from None
    items = lookup.find(flat(rows["item_id"]))
    is_known = items != MISSING
    if (matched := int(is_known.sum())) < min_id_match * min(len(items), len(lookup.ids)):
        raise InputError(
            f"Only {matched:,} of the {len(items):,} rows of items.path name a known item. It has ids like "
            f"{rows['item_id'][:3].to_pylist()}, and the log like {lookup.ids[:3].to_pylist()}. If that is as it "
            "should be, lower checks.min_id_match."
        )
    items, values = items[is_known], np.full((len(lookup.ids) + 1, len(names) + 1), PAD, np.int32)
    kinds = np.zeros(len(values), np.int64)
    for place, name in enumerate(names):
        texts, numbers = _numbered(rows[name].filter(is_known), f"items.path: the column {name}")
        numbers = np.where(pc.equal(texts, "").to_numpy(zero_copy_only=False)[numbers], PAD, numbers + values.max() + 1)
        values[items, place] = numbers
        if len(clashes := items[values[items, place] != numbers]):
            raise InputError(f"items.path gives the item {lookup.ids[clashes[0]]} more than one {name}.")
        kinds = np.unique(kinds << 32 | values[:, place] - PAD, return_inverse=True)[1]
    values[:, -1] = kinds
    return values


def _numbered(values: pa.ChunkedArray, what: str) -> tuple[pa.Array, np.ndarray]:
    """The distinct values as text, and each row's place among them. 7, 7.0 and " 7" are one, and a gap is empty."""
    if pa.types.is_nested(values.type):
        raise InputError(f"{what} must hold one value a row, and holds {values.type}.")
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    distinct = (encoded := flat(values).dictionary_encode("encode")).dictionary
    if pa.types.is_floating(values.type):
        distinct = pc.if_else(pc.is_nan(distinct), None, distinct)
    text = pc.utf8_trim_whitespace(distinct.cast(pa.large_string()).fill_null(""))
    names, numbers = encode(pc.replace_substring_regex(text, WITH_POINT, r"\1"))
    return names, numbers[encoded.indices.to_numpy()]
