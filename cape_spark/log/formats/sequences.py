"""Logs that give an order and no times: LETTER's `.inter.json` and MiniOneRec's split files."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from cape_spark.arrays import offsets_of
from cape_spark.compiled import compiled
from cape_spark.errors import InputError
from cape_spark.log.formats.columns import find_columns, quote_name
from cape_spark.log.formats.delimited import csv_reader
from cape_spark.log.formats.rows import LogRows
from cape_spark.log.ids import encode
from cape_spark.log.pins import LogFile, LogPin
from cape_spark.log.shards import Role
from cape_spark.settings.log import InteractionSettings
from cape_spark.sorting import group_by
from cape_spark.spark.versions import try_cast

MAX_JSON_BYTES = 2**30
_BYTES_PER_EVENT = 6
_SPLIT_NAMES = {"train": Role.TRAIN, "valid": Role.VALIDATION, "test": Role.TEST}
_HISTORY = "history_item_id"


def parse_json_object(text: str | bytes, name: str) -> dict[str, Any]:
    """A JSON object whose keys are ids. A repeated key would silently lose its first value, so it is refused."""

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(parsed := dict(pairs)) < len(pairs):
            raise InputError(f"{name} has the id {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice.")
        return parsed

    try:
        parsed = json.loads(text, object_pairs_hook=distinct)
    except ValueError as error:
        raise InputError(f"{name} is not JSON: {error}.") from None
    if not isinstance(parsed, dict) or not all(isinstance(value, list) for value in parsed.values()):
        raise InputError(f"{name} must hold one JSON object, from each id to a list.")
    return parsed


def read_sequences(spark: SparkSession, pin: LogPin) -> LogRows:
    if len(pin.files) > 1 or pin.files[0].size > MAX_JSON_BYTES:
        raise InputError("A sequences log must be one file of at most 1 GiB. Save a larger log as Parquet.")
    file = pin.files[0]

    def to_events(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            sequences = parse_json_object(batch["value"].cast(pa.large_binary())[0].as_py(), file.name)
            items = _item_lists(list(sequences.values()), file.name)
            users = pa.array(sequences, pa.string()).take(pc.list_parent_indices(items))
            yield pa.record_batch({"user": users, "item": items.flatten(), "time": np.arange(len(users))})

    return LogRows(spark.read.text(file.pattern, wholetext=True), None, to_events, file.size // _BYTES_PER_EVENT)


def _item_lists(lists: list[list[Any]], name: str) -> pa.Array:
    """Integers stay integers. Mixed with text, or too large for 64 bits, they become text."""
    kinds = {type(item) for items in lists for item in items} - {type(None)}
    if not kinds <= {int, str}:
        raise InputError(f"{name} has item ids that are neither whole numbers nor text.")
    try:
        return pa.array(lists, pa.list_(pa.int64() if kinds == {int} else pa.string()))
    except (pa.ArrowException, OverflowError):
        return pa.array([[item if item is None else str(item) for item in items] for items in lists])


def read_minionerec(spark: SparkSession, pin: LogPin, settings: InteractionSettings) -> LogRows:
    files = sorted(pin.files, key=lambda file: _role_of(file, pin))
    frames = [_read_requests(spark, file, number, _role_of(file, pin), settings) for number, file in enumerate(files)]
    requests = reduce(DataFrame.union, frames)
    bad_rows = requests.where(F.col("items").isNull()).select("as_written.*")
    return LogRows(
        requests.drop("as_written").repartition("user"),
        bad_rows,
        _chain_requests,
        sum(file.size for file in files) // _BYTES_PER_EVENT,
    )


def _role_of(file: LogFile, pin: LogPin) -> Role:
    """From the file's name or, in MiniOneRec's own layout, its folder's."""
    for name in reversed(file.uri.lower().split("/")[-2:]):
        if match := re.search(rf"(?<![a-z])({'|'.join(_SPLIT_NAMES)})(ation|ing)?(?![a-z])", name):
            return _SPLIT_NAMES[match[1]]
    if len(pin.files) > 1:
        raise InputError(f"Neither {file.name} nor its folder is named train, valid or test, so its order is unknown.")
    return Role.TRAIN


def _read_requests(
    spark: SparkSession, file: LogFile, number: int, role: Role, settings: InteractionSettings
) -> DataFrame:
    reader = csv_reader(spark).options(header=True, multiLine=True, sep=settings.separator or ",")
    frame = reader.options(**settings.options).load(file.pattern)
    columns = find_columns(frame.columns, {"user": settings.user, "item": settings.item, "format": _HISTORY})
    user, item, history = (F.col(quote_name(name)) for name in columns.values())
    items = F.array_append(F.from_json(history, "array<bigint>"), try_cast(item, "long"))
    is_whole = user.isNotNull() & F.forall(items, lambda item: item.isNotNull())
    return frame.dropna(how="all", subset=list(map(quote_name, frame.columns))).select(
        user.alias("user"),
        F.when(is_whole, items).alias("items"),
        F.lit(role.value).cast("byte").alias("role"),
        F.lit(number).alias("file"),
        F.monotonically_increasing_id().alias("line"),
        F.struct(user, history, item).alias("as_written"),
    )


def _chain_requests(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Each user's requests, whose histories overlap, as one sequence in which no event stands twice."""
    if not (held := list(batches)):
        return
    requests = pa.Table.from_batches(held).sort_by([("file", "ascending"), ("line", "ascending")])
    nothing = pa.nulls(requests["items"].null_count)
    yield pa.record_batch({"user": nothing, "item": nothing, "time": nothing})

    requests = requests.drop_null()
    user_ids, users = encode(requests["user"])
    by_user = group_by(users, len(user_ids))
    requests = requests.take(by_user.values).combine_chunks()
    lists = requests["items"].combine_chunks()
    offsets, items = offsets_of(lists.value_lengths().to_numpy()), lists.flatten().to_numpy()
    new = _new_events(by_user.offsets, offsets, items)
    owners = np.searchsorted(offsets, new, side="right") - 1
    roles = requests["role"].to_numpy()[owners]
    is_target = new == offsets[owners + 1] - 1
    yield pa.record_batch(
        {
            "user": user_ids.take(users[by_user.values[owners]]),
            "item": items[new],
            "time": np.arange(len(new)),
            "role": np.where(is_target | (roles == Role.TRAIN), roles, Role.CONTEXT).astype(np.int8),
        }
    )


@compiled
def _new_events(user_offsets: np.ndarray, offsets: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The positions in `items` of each request's target, and of what its history adds to the user's sequence so far."""
    new, size = np.empty(len(items), np.int64), 0
    for user in range(len(user_offsets) - 1):
        first = size
        for request in range(user_offsets[user], user_offsets[user + 1]):
            start, stop = offsets[request], offsets[request + 1]
            overlap = min(stop - 1 - start, size - first)
            while (items[new[size - overlap : size]] != items[start : start + overlap]).any():
                overlap -= 1
            for position in range(start + overlap, stop):
                new[size] = position
                size += 1
    return new[:size]
