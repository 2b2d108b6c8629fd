"""Where this user keeps what makes the next start faster. Any of it may be deleted at any time."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_KEEP_SECONDS = 30 * 24 * 3600


def cache_folder(name: str, preferred: str | None = None) -> Path | None:
    """The first that can be written: below `preferred`, the user's cache, or the temporary folder."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for parent in filter(None, (preferred, home if os.path.isabs(home) else None, tempfile.gettempdir())):
        root = Path(parent, f"cape-spark-{os.getuid()}")
        with suppress(OSError):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # What lies here is run as code, so nobody else may have put it here.
            if root.lstat().st_uid == os.getuid():
                (root / name).mkdir(exist_ok=True)
                if os.access(root / name, os.W_OK):
                    return root / name
    return None


def remove_old(folder: Path, pattern: str) -> None:
    for file in folder.glob(pattern):
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - _KEEP_SECONDS:
                file.unlink()
