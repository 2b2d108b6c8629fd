"""Short digests that change whenever a run's inputs do."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from cape_spark.errors import InputError
from cape_spark.storage.paths import StorePath


def fingerprint(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def fingerprint_files(files: list[StorePath]) -> str:
    """By content on a disk, where a copy can keep its size and time. An object store sets the time itself."""

    def state(file: StorePath) -> Any:
        if not file.is_local:
            return (info := file.info()).size, info.mtime_ns
        with open(file.path, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    return fingerprint([(file.name, state(file)) for file in files])


def fingerprint_table(source: StorePath, setting: str) -> str:
    """Of a file, or of all files below a folder."""

    def walk(source: StorePath) -> Iterator[StorePath]:
        if source.is_folder():
            for child in source.children():
                yield from walk(child)
        else:
            yield source

    if not source.exists():
        raise InputError(f"{setting}: there is nothing at {source}.")
    return fingerprint_files(list(walk(source)))
