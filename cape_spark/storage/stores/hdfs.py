"""HDFS, through `libhdfs`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from pyarrow import fs

from cape_spark.errors import InputError
from cape_spark.storage.stores.store import Store

Rename = Callable[[str, str], None]


@dataclass(frozen=True, repr=False)
class Hdfs(Store):
    root: str
    """The scheme and name node, as in `hdfs://host:8020`; `hdfs://` for the cluster's default."""
    rename: Rename | None = field(default=None, compare=False)
    """Puts one URI in another's place in one step. Arrow deletes and then renames, so readers could find nothing."""

    def __reduce__(self) -> tuple[Any, ...]:
        # `rename` needs the driver's JVM. Only the driver replaces files that have readers.
        return type(self), (self.root,)

    @property
    def filesystem(self) -> fs.FileSystem:
        return _connect(self.root)

    def replace(self, draft: str, path: str) -> None:
        if self.rename:
            self.rename(self.root + draft, self.root + path)
        else:
            super().replace(draft, path)


@cache
def _connect(root: str) -> fs.FileSystem:
    address = urlsplit(root)
    host = f"{address.scheme}://{address.netloc.partition(':')[0]}" if address.netloc else "default"
    try:
        return fs.HadoopFileSystem(host, address.port or 0)
    except OSError as error:
        raise InputError(
            f"Cannot open {root}: {error}. Python needs libhdfs on every node: set JAVA_HOME, HADOOP_HOME and "
            "CLASSPATH=$(hadoop classpath --glob)."
        ) from None
