"""Whether what a task or a run wrote is still whole. That is judged by content: a kill can leave an empty file."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from cape_spark.storage.parquet import part_of
from cape_spark.storage.paths import StorePath

Input = TypeVar("Input")
Result = TypeVar("Result")

_REQUESTS_AT_ONCE = 16


class Extent(NamedTuple):
    bytes: int
    rows: int | None
    """None unless the file is whole Parquet."""


def extent_of(file: StorePath) -> Extent | None:
    """None if there is no such file."""
    if not (info := file.info()).is_file:
        return None
    if not info.size or not file.name.endswith(".parquet"):
        return Extent(info.size, None)
    with file.open() as stream:
        try:
            return Extent(info.size, pq.read_metadata(stream).num_rows)
        except (pa.ArrowInvalid, OSError) as error:
            # Arrow reports a garbled footer as it does a failed read, and a failed read says nothing of the file.
            if isinstance(error, OSError) and "thrift" not in str(error).lower():
                raise
            return Extent(info.size, None)


def extents_of(files: Iterable[StorePath]) -> list[Extent | None]:
    return _for_each(extent_of, files)


def unfinished(chunks: Sequence[StorePath], receipts: StorePath, table: StorePath | None = None) -> list[int]:
    """The numbers of the chunks that lack a whole receipt, or a whole part of `table`.

    A receipt is a bundle that is named by the number, and that a task writes last.
    """
    present = {file.name for file in receipts.children()}

    def is_finished(number: int) -> bool:
        if str(number) not in present or not _is_bundle(receipts / str(number)):
            return False
        return table is None or ((part := extent_of(part_of(table, number))) is not None and part.rows is not None)

    return [number for number, finished in enumerate(_for_each(is_finished, range(len(chunks)))) if not finished]


def _is_bundle(file: StorePath) -> bool:
    with file.open() as stream:
        try:
            return bool(pa.ipc.open_file(stream).num_record_batches)
        except pa.ArrowInvalid:
            return False


def _for_each(ask: Callable[[Input], Result], inputs: Iterable[Input]) -> list[Result]:
    """An object store is slow to answer, but answers many at once."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(ask, inputs))
