"""Short digests that change whenever a run's inputs do."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from cape_spark.errors import InputError
from cape_spark.storage.paths import StorePath

_BLOCK_BYTES = 2**23


def fingerprint(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def fingerprint_files(files: Iterable[StorePath]) -> str:
    """By name and content, so that a copy on any store has the same one."""

    def digest(file: StorePath) -> str:
        state = hashlib.sha256()
        for block in blocks_of(file):
            state.update(block)
        return state.hexdigest()

    return fingerprint([(file.name, digest(file)) for file in files])


def fingerprint_table(source: StorePath, setting: str) -> str:
    """Of a file, or of all files below a folder."""
    if not source.exists():
        raise InputError(f"{setting}: there is nothing at {source}.")
    return fingerprint_files(files_below(source))


def files_below(source: StorePath) -> Iterator[StorePath]:
    if source.is_folder():
        for child in source.children():
            yield from files_below(child)
    else:
        yield source


def blocks_of(file: StorePath) -> Iterator[bytes]:
    """Not mapped: a mapped file that somebody overwrites kills the process."""
    with file.filesystem.open_input_stream(file.path, compression=None) as stream:
        yield from iter(lambda: stream.read(_BLOCK_BYTES), b"")


def copy_file(source: StorePath, target: StorePath) -> None:
    with target.writing() as stream:
        for block in blocks_of(source):
            stream.write(block)
