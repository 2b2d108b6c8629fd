"""A few users' lists as hashes, small enough for `run.json`, by which one night's lists are compared with another's.

Every run takes the users with the lowest hashes, so two runs take the same ones as far as they serve the same.
"""

from base64 import b64decode, b64encode

import numpy as np
from pydantic import BaseModel

USERS, LISTS, PLACES = 1024, 256, 10
LIST = np.dtype([("last_event", "<f8"), ("items", "<u2", PLACES)])
"""An empty place is 0."""
_FEWEST_LISTS = 20


class ListSample(BaseModel, frozen=True):
    recipe: str
    """The fingerprint of the model and of the settings that rank. Under another, lists are meant to differ."""
    users: str
    lists: str
    """Of the first users."""

    @staticmethod
    def of(recipe: str, users: np.ndarray, lists: np.ndarray) -> "ListSample":
        """`users` are ascending 32-bit hashes, and `lists` has the type `LIST`."""
        packed = (b64encode(array.tobytes()).decode() for array in (users.astype("<u4"), lists))
        return ListSample(recipe=recipe, **dict(zip(("users", "lists"), packed, strict=True)))

    def users_kept_from(self, earlier: "ListSample") -> float | None:
        """The share of the earlier run's users who have a list in this one."""
        own, theirs = self._users(), earlier._users()
        if len(own) == USERS:
            theirs = theirs[theirs <= own[-1]]
        return float(np.isin(theirs, own).mean()) if len(theirs) else None

    def change_from(self, earlier: "ListSample", until: float | None) -> float | None:
        """The share of listed items that are new, for users with no event after `until`, or else since that run."""
        own, theirs = self._in_step_with(earlier)
        quiet = own["last_event"] <= (theirs["last_event"] if until is None else until)
        now, then = own["items"][quiet], theirs["items"][quiet]
        is_new = (now[:, :, None] != then[:, None, :]).all(axis=2)[now != 0]
        return float(is_new.mean()) if len(now) >= _FEWEST_LISTS and len(is_new) else None

    def idle_since(self, earlier: "ListSample") -> float:
        """The share of users whose last event is the one that they had in that run."""
        own, theirs = self._in_step_with(earlier)
        return np.count_nonzero(own["last_event"] == theirs["last_event"]) / max(1, len(self._lists()))

    def _in_step_with(self, other: "ListSample") -> tuple[np.ndarray, np.ndarray]:
        own, theirs = self._lists(), other._lists()
        _, here, there = np.intersect1d(self._users()[: len(own)], other._users()[: len(theirs)], return_indices=True)
        return own[here], theirs[there]

    def _lists(self) -> np.ndarray:
        return np.frombuffer(b64decode(self.lists), LIST)

    def _users(self) -> np.ndarray:
        return np.frombuffer(b64decode(self.users), "<u4")
