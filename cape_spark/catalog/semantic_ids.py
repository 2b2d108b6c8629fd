"""The semantic-ID file, and the other tables of ids that the settings name."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cape_spark.errors import InputError
from cape_spark.log.formats.sequences import MAX_JSON_BYTES, parse_json_object
from cape_spark.log.ids import flat
from cape_spark.storage.parquet import read_table
from cape_spark.storage.paths import StorePath


class SemanticIds(NamedTuple):
    item_ids: pa.Array
    tokens: pa.Array | pa.ChunkedArray
    """Lists of text."""


def read_semantic_ids(source: StorePath) -> SemanticIds:
    if source.name.lower().endswith(".json"):
        found = _read_json(source)
    else:
        rows = read_table(source, ["item_id", "tokens"])
        found = SemanticIds(_checked_ids(rows["item_id"], source), rows["tokens"])
        if pc.count_distinct(found.item_ids).as_py() < len(rows):
            raise InputError(f"{source} lists an item twice, or has a row with no item_id.")
    kind = found.tokens.type
    if not len(found.item_ids):
        raise InputError(f"{source} holds no semantic IDs.")
    if getattr(kind, "value_type", None) not in (pa.string(), pa.large_string()):
        raise InputError(f'Each item in {source} must have a list of tokens as text, such as ["<a_12>", "<b_7>"].')
    return found


def read_ids(source: StorePath, column: str) -> pa.Array:
    """The distinct ids in one column of a Parquet table."""
    return _checked_ids(read_table(source, [column])[column], source).drop_null().unique()


def _read_json(file: StorePath) -> SemanticIds:
    if file.info().size > MAX_JSON_BYTES:
        raise InputError(f"{file} is larger than 1 GiB. Save it as a Parquet table with item_id and tokens.")
    parsed = parse_json_object(file.read().to_pybytes(), str(file))
    try:
        tokens = pa.array(parsed.values())
    except pa.ArrowException:
        tokens = pa.nulls(len(parsed))
    return SemanticIds(pa.array(parsed, pa.large_string()), tokens)


def _checked_ids(ids: pa.ChunkedArray, source: StorePath) -> pa.Array:
    if pa.types.is_dictionary(ids.type):
        ids = ids.cast(ids.type.value_type)
    if pa.types.is_floating(ids.type) or pa.types.is_nested(ids.type):
        raise InputError(f"The ids in {source} are {ids.type}, but ids must be whole numbers or text.")
    return flat(ids)
