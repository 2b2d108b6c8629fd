"""The semantic-ID file, and the other tables of ids that the settings name."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cape_spark.errors import InputError
from cape_spark.log.formats.sequences import MAX_JSON_BYTES, parse_json_object
from cape_spark.log.ids import WITH_POINT, IdLookup, flat
from cape_spark.storage.parquet import read_table
from cape_spark.storage.paths import StorePath

_NOT_TOKENS = (".pt", ".pth", ".npy", ".npz", ".pkl", ".safetensors", ".csv", ".tsv", ".txt", ".jsonl")


class SemanticIds(NamedTuple):
    item_ids: pa.Array
    tokens: pa.Array | pa.ChunkedArray
    """Lists of text."""


def read_semantic_ids(source: StorePath) -> SemanticIds:
    if source.name.lower().endswith(".json"):
        found = _read_json(source)
    elif source.name.lower().endswith(_NOT_TOKENS):
        raise InputError(
            f"backbone.semantic_ids must be JSON or Parquet with each item's tokens as text, and {source.name} is "
            'neither. Save a tensor of codes as JSON, with row 0 as {"0": ["<a_12>", "<b_7>"]} in the tokens that the '
            "model was trained on."
        )
    else:
        rows = read_table(source, ["item_id", "tokens"])
        found = SemanticIds(checked_ids(rows["item_id"], source), rows["tokens"])
        if found.item_ids.null_count or _has_repeats(found.item_ids):
            raise InputError(f"{source} lists an item twice, or has a row with no item_id.")
    kind = found.tokens.type
    if not len(found.item_ids):
        raise InputError(f"{source} holds no semantic IDs.")
    if getattr(kind, "value_type", None) not in (pa.string(), pa.large_string()):
        raise InputError(f'Each item in {source} must have a list of tokens as text, such as ["<a_12>", "<b_7>"].')
    return found


def read_ids(source: StorePath, column: str) -> pa.Array:
    """The distinct ids in one column of a Parquet table."""
    return checked_ids(read_table(source, [column])[column], source).drop_null().unique()


def _has_repeats(ids: pa.Array) -> bool:
    """Arrow's own count of distinct values takes over 200 bytes an id."""
    return len(ids) > 1 and bool((IdLookup.of(ids).find(ids) != np.arange(len(ids))).any())


def _read_json(file: StorePath) -> SemanticIds:
    if file.info().size > MAX_JSON_BYTES:
        raise InputError(f"{file} is larger than 1 GiB. Save it as a Parquet table with item_id and tokens.")
    parsed = parse_json_object(file.read().to_pybytes(), str(file))
    try:
        tokens = pa.array(parsed.values())
    except pa.ArrowException:
        tokens = pa.nulls(len(parsed))
    return SemanticIds(pa.array(parsed, pa.large_string()), tokens)


def checked_ids(ids: pa.Array | pa.ChunkedArray, source: StorePath) -> pa.Array:
    """Whole numbers or text, read as the log's are."""
    if pa.types.is_dictionary(ids.type):
        ids = ids.cast(ids.type.value_type)
    if pa.types.is_floating(ids.type):  # as pandas makes of whole numbers with a gap
        exact = 2 ** (np.finfo(ids.type.to_pandas_dtype()).nmant + 1)
        ids = pc.if_else(pc.is_nan(ids), None, ids)
        if pc.all(pc.and_(pc.equal(ids, pc.floor(ids)), pc.less(pc.abs(ids), float(exact))), min_count=0).as_py():
            ids = ids.cast(pa.int64())
    if pa.types.is_floating(ids.type) or pa.types.is_nested(ids.type) or pa.types.is_boolean(ids.type):
        raise InputError(f"The ids in {source} are {ids.type}, but ids must be whole numbers or text.")
    if ids.type in (pa.string(), pa.large_string()) and pc.any(pc.match_substring(ids, ".")).as_py():
        ids = pc.replace_substring_regex(ids, WITH_POINT, r"\1")
    return flat(ids)
