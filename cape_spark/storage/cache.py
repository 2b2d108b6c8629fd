"""One copy on each node of what tasks map into memory, shared by all of the node's Python workers."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from cape_spark.errors import InputError
from cape_spark.storage.fingerprints import copy_file
from cape_spark.storage.paths import StorePath, open_path

_KEEP_SECONDS = 36 * 3600  # a nightly run still finds yesterday's weights
_PREFIX = "cape-"


@dataclass(frozen=True)
class Cache:
    """The entries of one `scope`: a token that changes whenever their content could."""

    scope: str
    path: str | None = None
    series: str = ""
    """Names scopes that follow one another, as an output folder's runs do."""
    alone_since: float = 0
    """A time at which no other scope of the series was in use. Entries that are unused since then make room."""

    def folder(self, name: str, fill: Callable[[Path], None]) -> Path:
        """The entry's folder. The first worker to ask runs `fill` on it while the others wait."""
        root = self._root()
        entry = root / f"{self._prefix}{sha256(name.encode()).hexdigest()[:16]}"
        with FileLock(f"{entry}.lock"):
            if not entry.exists():
                self._make_room(root)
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
                copy_file(file, open_path(folder) / file.name)

        return self.folder(" ".join(file.uri for file in files), download)

    def local(self, file: StorePath) -> StorePath:
        return open_path(self.fetch(file) / file.name)

    def clear(self) -> None:
        """Removes this scope's entries from this node. Other nodes drop theirs when the next scope needs room."""
        for entry in self._root().glob(f"{self._prefix}*"):
            _remove_unless_used_since(entry, float("inf"))

    @property
    def _prefix(self) -> str:
        return f"{_PREFIX}{self.series}-{self.scope}-"

    def _make_room(self, root: Path) -> None:
        for entry in root.glob(f"{_PREFIX}*"):
            if not entry.name.startswith(self._prefix):
                is_earlier = entry.name.startswith(f"{_PREFIX}{self.series}-")
                _remove_unless_used_since(entry, max(time.time() - _KEEP_SECONDS, self.alone_since * is_earlier))

    def _root(self) -> Path:
        root = Path(self.path or tempfile.gettempdir()) / f"cape-cache-{os.getuid()}"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if root.lstat().st_uid != os.getuid():
            raise InputError(f"The cache folder {root} belongs to another user. Set cache.path.")
        return root


def _remove_unless_used_since(entry: Path, moment: float) -> None:
    try:
        if entry.stat().st_mtime < moment:
            # Renamed first, so that a kill cannot leave half an entry under its name.
            gone = entry.rename(entry.with_name(f"{_PREFIX}gone-{uuid4().hex}"))
            shutil.rmtree(gone, ignore_errors=True) if gone.is_dir() else gone.unlink()
    except FileNotFoundError:
        pass  # another worker got there first
