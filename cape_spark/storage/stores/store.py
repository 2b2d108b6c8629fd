"""What paths need from a store, done as on a disk."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

DRAFT = ".draft"


@dataclass(frozen=True, repr=False)  # a store may hold secrets
class Store:
    """It pickles as its settings, and each process makes its own connection."""

    @property
    def filesystem(self) -> fs.FileSystem:
        return fs.LocalFileSystem()

    def names(self, folder: str) -> set[str]:
        return {info.base_name for info in self.filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True))}

    @contextmanager
    def writing(self, path: str) -> Iterator[pa.NativeFile]:
        folder, _, name = path.rpartition("/")
        draft = f"{folder}/.{name}.{uuid4().hex}{DRAFT}"
        self.make_folder(folder)
        try:
            with self.filesystem.open_output_stream(draft, compression=None) as stream:
                yield stream
            self.replace(draft, path)
        except BaseException:
            with suppress(OSError):
                self.delete_file(draft)
            raise

    def make_folder(self, folder: str) -> None:
        self.filesystem.create_dir(folder)

    def replace(self, draft: str, path: str) -> None:
        self.filesystem.move(draft, path)

    def delete_file(self, path: str) -> None:
        self.filesystem.delete_file(path)

    def delete_folder(self, folder: str) -> None:
        self.filesystem.delete_dir(folder)


class ObjectStore(Store):
    """An object appears whole or not at all, so it needs no draft."""

    @contextmanager
    def writing(self, path: str) -> Iterator[pa.NativeFile]:
        content = pa.BufferOutputStream()  # Arrow's own stream would commit what a failed writer had written
        yield content
        self.put(path, content.getvalue())

    def put(self, path: str, content: pa.Buffer) -> None:
        with self.filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(content)
