"""Files and folders that the driver and the Python workers both reach directly, on a disk or in an object store."""

import json
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from cape_spark.errors import InputError
from cape_spark.storage.stores.azure import Azure
from cape_spark.storage.stores.gcs import Gcs
from cape_spark.storage.stores.hdfs import Hdfs, Rename
from cape_spark.storage.stores.s3 import S3
from cape_spark.storage.stores.store import DRAFT, Store

_URI = re.compile(r"(?P<scheme>[a-zA-Z][\w+.:-]*):(?=/)(//(?P<authority>[^/]*))?(?P<path>.*)", re.DOTALL)


@dataclass(frozen=True)
class StorePath:
    """A file or folder. It pickles, so tasks can be handed one."""

    uri: str
    """What users and Spark call it; a plain path for a local one."""
    store: Store = field(compare=False, repr=False)
    path: str = field(compare=False, repr=False)

    def __truediv__(self, name: str) -> "StorePath":
        return StorePath(f"{self.uri}/{name}", self.store, f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def filesystem(self) -> fs.FileSystem:
        """For reading. Write and delete through this class, which knows each store's faults and the user's keys."""
        return self.store.filesystem

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return type(self.store) is Store

    @property
    def spark_uri(self) -> str:
        """Its name for Spark's writers, which would put a plain path on the cluster's default file system."""
        return f"file://{self.path}" if self.is_local else self.uri

    @property
    def spark_pattern(self) -> str:
        """Its name for Spark's file readers."""
        return literal_pattern(self.spark_uri)

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def children(self) -> list["StorePath"]:
        """What the folder holds, by name, less files still being written; nothing if there is no such folder."""
        return [self / name for name in sorted(self.store.names(self.path)) if not name.endswith(DRAFT)]

    def open(self) -> pa.NativeFile:
        """For random access. Reads of a local file copy nothing."""
        return pa.memory_map(self.path) if self.is_local else self.filesystem.open_input_file(self.path)

    def read(self) -> pa.Buffer:
        with self.open() as file:
            return file.read_buffer()

    def read_json(self) -> Any:
        return json.loads(self.read().to_pybytes())

    def writing(self) -> AbstractContextManager[pa.NativeFile]:
        """A stream for this file's new content. A writer that fails or is killed leaves the file as it was."""
        return self.store.writing(self.path)

    def write_text(self, text: str) -> None:
        with self.writing() as stream:
            stream.write(text.encode())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=2) + "\n")

    def delete(self) -> None:
        """Removes the file, or the folder with all that it holds, if it is there."""
        # Another process may get there first. On GCS, Arrow also ends by deleting a marker that need not exist.
        with suppress(FileNotFoundError):
            kind = self.info().type
            if kind == fs.FileType.Directory:
                self.store.delete_folder(self.path)
            elif kind != fs.FileType.NotFound:
                self.store.delete_file(self.path)

    def tidy(self) -> None:
        """Removes what killed writers left in the folder, and the folder too if that leaves it empty."""
        names = self.store.names(self.path)
        drafts = [name for name in names if name.endswith(DRAFT)]
        for name in drafts:
            (self / name).delete()
        if len(drafts) == len(names) and self.is_folder() and not self.store.names(self.path):
            self.delete()


def literal_pattern(uri: str) -> str:
    """The glob that matches only this URI. Spark's file readers take every path for a glob."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", uri)


def is_uri(location: str) -> bool:
    return _URI.match(location) is not None


def open_path(location: str | Path, hadoop: Mapping[str, str] | None = None, rename: Rename | None = None) -> StorePath:
    """A path or URI. `hadoop` holds the settings that Spark has for its stores, and `rename` serves HDFS."""
    if not (parts := _URI.match(str(location))):
        return _local(location)
    scheme, authority, path = parts["scheme"].lower(), parts["authority"] or "", parts["path"].rstrip("/")
    uri, hadoop = f"{scheme}://{authority}{path}", hadoop or {}
    container, _, host = authority.partition("@")
    match scheme:
        case "file" if authority in ("", "localhost"):
            return _local(parts["path"])
        case "s3" | "s3a" if authority:
            return StorePath(uri, S3.of(authority, hadoop), authority + path)
        case "gs" if authority:
            return StorePath(uri, Gcs.of(hadoop), authority + path)
        case "abfs" | "abfss" if host:
            return StorePath(uri, Azure.of(host, scheme == "abfss", hadoop), container + path)
        case "hdfs" | "viewfs":
            return StorePath(uri, Hdfs(f"{scheme}://{authority}", rename), path)
        case "dbfs":
            raise InputError(
                f"Cannot open {location}: Python does not reach dbfs:. "
                "Use a Unity Catalog volume by its plain path, as in /Volumes/CATALOG/SCHEMA/VOLUME/cape."
            )
    raise InputError(
        f"Cannot open this {scheme}: location. Use a local or mounted path, file:///PATH, s3a://BUCKET/PATH, "
        "gs://BUCKET/PATH, abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH or hdfs://NAMENODE/PATH."
    )


def _local(location: str | Path) -> StorePath:
    path = str(Path(location).absolute())
    return StorePath(path, Store(), path)
