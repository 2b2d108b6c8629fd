"""One holder at a time, on any store, from nothing but put, list and delete.

A contender writes a file of its own and then lists the folder. Of two that overlap, at least one sees the other and
withdraws. The holder renews its file, so that the file of one that died runs out. On the same machine nobody waits for
that: the holder also locks a local file, which the kernel frees however the process ends.
"""

import fcntl
import logging
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Lock, Thread
from typing import NamedTuple
from uuid import uuid4

from cape_spark.errors import BusyError
from cape_spark.storage.fingerprints import fingerprint
from cape_spark.storage.paths import StorePath

RENEW_SECONDS, EXPIRY_SECONDS = 10.0, 120.0
_PAUSE_SECONDS = (0.02, 2.0)

logger = logging.getLogger(__name__)


class _Claim(NamedTuple):
    """All of it is in the file's name. Each renewal is a new file, since one that is replaced may briefly vanish."""

    key: str
    holder: str
    renewals: str

    @property
    def name(self) -> str:
        return ".".join(self)

    @property
    def marker(self) -> Path:
        return Path(tempfile.gettempdir(), f"cape-lease-{self.holder}")

    def is_alive_here(self) -> bool | None:
        """None for a holder on another machine."""
        try:
            with self.marker.open("rb") as marker:
                fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            return None
        return False


class Lease:
    def __init__(self, folder: StorePath, name: str) -> None:
        self._folder, self._name = folder, name
        self._claim = _Claim(fingerprint(name), uuid4().hex, "0")
        self._ended, self._changing = Event(), Lock()

    def check(self) -> None:
        """Call it before a write that must not clash. A holder that stalled may have been taken for dead."""
        with self._changing:
            if not self._file.exists():
                raise BusyError(f"This command stalled, and another copy may have taken over {self._name}.")

    @property
    def _file(self) -> StorePath:
        return self._folder / self._claim.name

    @contextmanager
    def _claiming(self) -> Iterator[list[_Claim]]:
        """Gives the rivals. The lease is held if there are none."""
        with self._claim.marker.open("xb") as marker:
            fcntl.flock(marker, fcntl.LOCK_EX)
            try:
                self._file.write_text(self._name)
                Thread(target=self._renew, daemon=True).start()
                yield self._rivals()
            finally:
                self._ended.set()
                with self._changing, suppress(OSError):  # then the marker stays, and shows that the file is dead
                    self._file.delete()
                    self._claim.marker.unlink()

    def _renew(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            with self._changing, suppress(OSError):
                if not self._ended.is_set() and (old := self._file).exists():
                    renewed = self._claim._replace(renewals=str(int(self._claim.renewals) + 1))
                    (self._folder / renewed.name).write_text(self._name)
                    self._claim = renewed
                    old.delete()

    def _rivals(self) -> list[_Claim]:
        others = [claim for claim in _claims(self._folder) if claim.holder != self._claim.holder]
        if not (dead := list(filter(self._is_dead, others))):
            return [claim for claim in others if claim.key == self._claim.key]
        for claim in dead:
            (self._folder / claim.name).delete()
            with suppress(OSError):
                claim.marker.unlink()
        return self._rivals()

    def _is_dead(self, claim: _Claim) -> bool:
        if (alive := claim.is_alive_here()) is not None:
            return not alive
        # Both times are the store's, so the machines' clocks need not agree.
        now, renewed = self._file.info().mtime_ns, (self._folder / claim.name).info().mtime_ns
        return bool(now and renewed and now - renewed > EXPIRY_SECONDS * 1e9)


@contextmanager
def holding(folder: StorePath, name: str, queue: bool = False) -> Iterator[Lease]:
    """Waits while it cannot tell whether a rival lives. If one does, raises `BusyError`, or with `queue` waits on."""
    earlier: dict[str, _Claim] = {}
    (pause, longest), told = _PAUSE_SECONDS, False
    while True:
        with (lease := Lease(folder, name))._claiming() as rivals:
            if not rivals:
                yield lease
                return
        # Each attempt has a new name, so one that lasts is a holder's.
        lasting = [claim for claim in rivals if claim.holder in earlier]
        if not queue and any(claim.is_alive_here() or claim != earlier[claim.holder] for claim in lasting):
            raise BusyError(f"Another command is busy with {name}, so this one leaves it alone.")
        if lasting and pause == longest and not told:
            logger.info("Waiting for %s: another command has it, or was killed in the last two minutes", name)
            told = True
        earlier = {claim.holder: claim for claim in rivals}
        time.sleep(random.uniform(0.5, 1.5) * pause)
        pause = min(2 * pause, longest)


@contextmanager
def holding_if_free(folder: StorePath, name: str) -> Iterator[bool]:
    with Lease(folder, name)._claiming() as rivals:
        yield not rivals


def count_holders(folder: StorePath) -> int:
    """Of any lease in the folder. The dead were removed when the last lease was taken."""
    return len({claim.holder for claim in _claims(folder)})


def _claims(folder: StorePath) -> list[_Claim]:
    names = (file.name.split(".") for file in folder.children())
    return [_Claim(*parts) for parts in names if len(parts) == len(_Claim._fields) and all(map(str.isalnum, parts))]
