"""Logs that give an order and no times: LETTER's `.inter.json`, SASRec's lines and MiniOneRec's split files."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from cape_spark.arrays import offsets_of
from cape_spark.compiled import compiled
from cape_spark.errors import InputError
from cape_spark.log.formats.bad_rows import describe, only_bad
from cape_spark.log.formats.columns import MALFORMED, bare, column_at, find_columns
from cape_spark.log.formats.delimited import read_delimited
from cape_spark.log.formats.folders import LogFile
from cape_spark.log.formats.rows import LogRows
from cape_spark.log.formats.source import LogSource
from cape_spark.log.formats.text import read_heads, read_lines
from cape_spark.log.formats.values import clean_ids
from cape_spark.log.ids import encode
from cape_spark.log.pins import LogPin
from cape_spark.log.shards import Role
from cape_spark.sorting import group_by
from cape_spark.spark.versions import try_cast

MAX_JSON_BYTES = 2**30
_BYTES_PER_EVENT = 6
_SPLIT_NAMES = {"train": Role.TRAIN, "valid": Role.VALIDATION, "test": Role.TEST}
_SPLIT = rf"(?<![a-z])({'|'.join(_SPLIT_NAMES)})(?:ation|ing)?(?![a-z])"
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


def read_sequences(source: LogSource) -> LogRows:
    file = source.only_file()
    is_json = ".json" in file.name.lower() or next(read_heads(source, [file])).lstrip().startswith(("{", "["))
    return _read_json_sequences(source, file) if is_json else _read_line_sequences(source, file)


def _read_line_sequences(source: LogSource, file: LogFile) -> LogRows:
    """A line is a user and then items. A user may have many lines, so `user item` pairs are such a log too."""
    settings = source.settings
    between = rf"\s*{re.escape(settings.separator)}\s*" if settings.separator else r"[\s,]+"
    words = F.split(F.regexp_replace("value", f"^\\s+|(\\s|{between})+$", ""), between)
    lines = read_lines(source, [file]).where(F.col("value").rlike(r"\S")).select(words.alias("words"))
    head = re.split(between, next(read_heads(source, [file])).strip())
    if bare(head[0]) in (bare(settings.user), "user"):  # a header
        lines = lines.where(F.col("words")[0] != head[0])
    written = lines.select(
        F.col("words")[0].alias("user"), F.explode(F.slice("words", 2, F.size("words"))).alias("item")
    )
    ids = {key: clean_ids(F.col(key), StringType(), source.missing_words, key) for key in written.columns}
    events = written.select(*(ids[key].alias(key) for key in ids), F.monotonically_increasing_id().alias("time"))
    bad_rows = only_bad(written, describe(written, ids, {key: key for key in ids}))
    return LogRows(events, bad_rows, iter, file.size // _BYTES_PER_EVENT)


def _read_json_sequences(source: LogSource, file: LogFile) -> LogRows:
    if file.size > MAX_JSON_BYTES:
        raise InputError("A sequences log in JSON may be at most 1 GiB. Save a larger log as Parquet.")

    def to_events(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            sequences = parse_json_object(batch["value"].cast(pa.large_binary())[0].as_py(), file.name)
            items = _item_lists(list(sequences.values()), file.name)
            users = pa.array(sequences, pa.string()).take(pc.list_parent_indices(items))
            yield pa.record_batch({"user": users, "item": items.flatten(), "time": np.arange(len(users))})

    text = source.spark.read.text(file.pattern, wholetext=True)
    return LogRows(text, None, to_events, file.size // _BYTES_PER_EVENT)


def _item_lists(lists: list[list[Any]], name: str) -> pa.Array:
    """Integers stay integers. Mixed with text, or too large for 64 bits, they become text."""
    kinds = {type(item) for items in lists for item in items} - {type(None)}
    if float in kinds and all(_is_whole(item) for items in lists for item in items if isinstance(item, float)):
        return _item_lists([[int(item) if isinstance(item, float) else item for item in row] for row in lists], name)
    if not kinds <= {int, str}:
        raise InputError(f"{name} has item ids that are neither whole numbers nor text.")
    try:
        return pa.array(lists, pa.list_(pa.int64() if kinds == {int} else pa.string()))
    except (pa.ArrowException, OverflowError):
        return pa.array([[item if item is None else str(item) for item in items] for items in lists])


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) < 2**53


def read_minionerec(source: LogSource) -> LogRows:
    pin, settings = source.pin, source.settings
    _refuse_two_data_sets(pin)
    source = replace(source, wanted={"user": settings.user, "item": settings.item, "format": _HISTORY})
    files = sorted(pin.files, key=lambda file: _role_of(file, pin))
    parts = [_read_requests(source, file, number) for number, file in enumerate(files)]
    requests, bad_rows = (reduce(DataFrame.union, frames) for frames in zip(*parts, strict=True))
    size = sum(file.size for file in files)
    return LogRows(requests.repartition("user"), bad_rows, _chain_requests, size // _BYTES_PER_EVENT)


def _refuse_two_data_sets(pin: LogPin) -> None:
    """MiniOneRec keeps all its data sets in the same three folders, and each numbers its ids from 0."""
    by_data_set: dict[str, LogFile] = {}
    for file in pin.files:
        name = re.sub(rf"(/part-|\.csv|\.tsv)[^/]*$|{_SPLIT}", "", file.uri.removeprefix(pin.source).lower())
        by_data_set.setdefault(re.sub(r"[\W\d_]", "", name), file)
    if len(by_data_set) > 1:
        first, second, *_ = (file.uri.removeprefix(f"{pin.source}/") for file in by_data_set.values())
        raise InputError(
            f"By their names, {first} and {second} are of two data sets, whose ids would be mixed. Pick one with a "
            "glob in interactions.path, such as data/*/Books*.csv."
        )


def _role_of(file: LogFile, pin: LogPin) -> Role:
    """From the file's name or, in MiniOneRec's own layout, its folder's."""
    for name in reversed(file.uri.lower().split("/")[-2:]):
        if match := re.search(_SPLIT, name):
            return _SPLIT_NAMES[match[1]]
    if len(pin.files) > 1:
        raise InputError(f"Neither {file.name} nor its folder is named train, valid or test, so its order is unknown.")
    return Role.TRAIN


def _read_requests(source: LogSource, file: LogFile, number: int) -> tuple[DataFrame, DataFrame]:
    """The file's requests, and its bad rows."""
    frame = read_delimited(replace(source, pin=replace(source.pin, files=[file])), spans_lines=True)
    names = find_columns(frame.columns, source.wanted)
    user, item = (clean_ids(column_at(names[key]), StringType(), source.missing_words, key) for key in ("user", "item"))
    items = F.array_append(F.from_json(column_at(names["format"]), "array<bigint>"), try_cast(item, "long"))
    items = F.when(user.isNotNull() & F.col(MALFORMED).isNull() & F.forall(items, lambda item: item.isNotNull()), items)
    requests = frame.select(
        user.alias("user"),
        items.alias("items"),
        F.lit(_role_of(file, source.pin).value).cast("byte").alias("role"),
        F.lit(number).alias("file"),
        F.monotonically_increasing_id().alias("line"),
    )
    return requests, only_bad(frame, describe(frame, {"user": user, "item": items}, names))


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
