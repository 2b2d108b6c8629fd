"""One copy on each node of what tasks map into memory, shared by all of the node's Python workers."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from filelock import FileLock
from pyarrow import fs

from cape_spark.errors import InputError
from cape_spark.storage.paths import StorePath, open_path

_KEEP_SECONDS = 36 * 3600  # a nightly run still finds yesterday's weights
_PREFIX = "cape-"


@dataclass(frozen=True)
class Cache:
    """The entries of one `scope`: a token that changes whenever their content could."""

    scope: str
    path: str | None = None

    def folder(self, name: str, fill: Callable[[Path], None]) -> Path:
        """The entry's folder. The first worker to ask runs `fill` on it while the others wait."""
        root = self._root()
        entry = root / f"{_PREFIX}{self.scope}-{sha256(name.encode()).hexdigest()[:16]}"
        with FileLock(f"{entry}.lock"):
            if not entry.exists():
                for stale in root.glob(f"{_PREFIX}*"):
                    _remove_unless_used_since(stale, time.time() - _KEEP_SECONDS)
                draft = Path(f"{entry}.draft")
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                fill(draft)
                draft.rename(entry)
            entry.touch()
        return entry

    def fetch(self, *files: StorePath) -> Path:
        """A local folder that holds these files of one folder: their own, if that is local."""
        if files[0].is_local:
            return Path(files[0].path).parent

        def download(folder: Path) -> None:
            for file in files:
                fs.copy_files(file.path, str(folder / file.name), source_filesystem=file.filesystem)

        return self.folder(files[0].uri, download)

    def local(self, file: StorePath) -> StorePath:
        return open_path(self.fetch(file) / file.name)

    def clear(self) -> None:
        """Removes this scope's entries from this node. Other nodes drop theirs once they have gone unused."""
        for entry in self._root().glob(f"{_PREFIX}{self.scope}-*"):
            _remove_unless_used_since(entry, float("inf"))

    def _root(self) -> Path:
        root = Path(self.path or tempfile.gettempdir()) / f"cape-cache-{os.getuid()}"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if root.lstat().st_uid != os.getuid():
            raise InputError(f"The cache folder {root} belongs to another user. Set cache.path.")
        return root


def _remove_unless_used_since(entry: Path, moment: float) -> None:
    try:
        if entry.stat().st_mtime < moment:
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    except FileNotFoundError:
        pass  # another worker got there first
