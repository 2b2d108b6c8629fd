"""Files and folders that the driver and the Python workers both reach directly, on a disk or in an object store."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

from cape_spark.errors import InputError

S3_PREFIX = "fs.s3a."
_DRAFT = ".draft"
_OBJECT_STORES = {"s3", "gcs", "abfs"}  # an object appears whole or not at all, so it needs no rename


@dataclass(frozen=True)
class StorePath:
    """A file or folder. It pickles, so tasks can be handed one."""

    uri: str
    """What users and Spark call it; a plain path for a local one."""
    filesystem: fs.FileSystem = field(compare=False, repr=False)
    path: str = field(compare=False, repr=False)

    def __truediv__(self, name: str) -> "StorePath":
        return StorePath(f"{self.uri}/{name}", self.filesystem, f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def spark_uri(self) -> str:
        """Its name for Spark, which would look for a plain path on the cluster's default file system."""
        return f"file://{self.path}" if self.is_local else self.uri

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def children(self) -> list["StorePath"]:
        """What the folder holds, by name, less files still being written; nothing if there is no such folder."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(info.base_name for info in found) if not name.endswith(_DRAFT)]

    def open(self) -> pa.NativeFile:
        """For random access. Reads of a local file copy nothing."""
        return pa.memory_map(self.path) if self.is_local else self.filesystem.open_input_file(self.path)

    def read(self) -> pa.Buffer:
        with self.open() as file:
            return file.read_buffer()

    def read_json(self) -> Any:
        return json.loads(self.read().to_pybytes())

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """A stream for this file's new content, which readers see whole or not at all."""
        if self.filesystem.type_name in _OBJECT_STORES:
            content = pa.BufferOutputStream()
            yield content
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(content.getvalue())
            return
        folder = self.path.rpartition("/")[0]
        draft = f"{folder}/.{self.name}.{uuid4().hex}{_DRAFT}"
        self.filesystem.create_dir(folder)
        with self.filesystem.open_output_stream(draft, compression=None) as stream:
            yield stream
        self.filesystem.move(draft, self.path)

    def write_text(self, text: str) -> None:
        with self.writing() as stream:
            stream.write(text.encode())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=2) + "\n")

    def delete(self) -> None:
        """Removes the file, or the folder with all that it holds, if it is there."""
        if self.is_folder():
            self.filesystem.delete_dir(self.path)
        elif self.exists():
            self.filesystem.delete_file(self.path)

    def tidy(self) -> None:
        """Removes what killed writers left in the folder, and the folder too if that leaves it empty."""
        for info in self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True)):
            if info.base_name.endswith(_DRAFT):
                self.filesystem.delete_file(info.path)
        if self.is_folder() and not self.children():
            self.delete()


def open_path(location: str | Path, hadoop: Mapping[str, str] | None = None) -> StorePath:
    """A path or URI. S3 takes its endpoint and keys from the `fs.s3a.` entries of `hadoop`, as Spark does."""
    uri = str(location).rstrip("/")
    scheme, is_uri, rest = uri.partition("://")
    if not is_uri or scheme == "file":
        path = str(Path(rest if is_uri else uri.removeprefix("file:")).absolute())
        return StorePath(path, fs.LocalFileSystem(), path)
    if scheme in ("s3", "s3a"):
        return StorePath(uri, _s3(rest.partition("/")[0], hadoop or {}), rest)
    try:
        return StorePath(uri, *fs.FileSystem.from_uri(uri))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot open {uri}: {error}. Use a local or mounted path, s3a, gs, abfss or hdfs.") from None


def _s3(bucket: str, hadoop: Mapping[str, str]) -> fs.FileSystem:
    def option(name: str) -> str | None:
        return hadoop.get(f"{S3_PREFIX}bucket.{bucket}.{name}") or hadoop.get(S3_PREFIX + name) or None

    return fs.S3FileSystem(
        access_key=option("access.key"),
        secret_key=option("secret.key"),
        session_token=option("session.token"),
        region=option("endpoint.region"),
        endpoint_override=option("endpoint"),
        scheme="http" if option("connection.ssl.enabled") == "false" else "https",
    )
