"""A shard: every event of some users, in order, as arrays. The log is read once, into these."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import uint64

from cape_spark.arrays import Ragged
from cape_spark.compiled import compiled
from cape_spark.log.ids import encode, hash_as_text
from cape_spark.sorting import first_in_row, group_by, order_within
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.paths import StorePath

_USER_SEED, _ITEM_SEED = 2**40, 2**41  # apart from the seeds of samples


class Role(IntEnum):
    """What an event is for."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    CONTEXT = 3
    """Held out but no target: it only serves in later histories."""


class Shard(NamedTuple):
    """User u's events are `offsets[u]:offsets[u + 1]` of the other arrays, by time, `order` and then a hash."""

    user_ids: pa.Array
    item_ids: pa.Array
    """Distinct and in id order."""
    offsets: np.ndarray
    items: np.ndarray
    """int32 places in `item_ids`."""
    times: np.ndarray
    visits: np.ndarray
    """int32: equal for events with the same `interactions.sequence`; empty without that setting."""
    counted: np.ndarray
    """bool: whether the event passes `interactions.filter`. The others only count as seen."""
    seen: np.ndarray
    roles: np.ndarray
    """int8: each event's `Role` as the log gives it."""

    @staticmethod
    def of(rows: pa.Table) -> "Shard":
        """From events in any order. Rows equal in user, item and time become one, first in order and visit."""
        user_ids, users = encode(rows["user"])
        item_ids, items = encode(rows["item"])
        times = rows["time"].to_numpy()

        offsets, order = group_by(users, len(user_ids))
        order = order.take(order_within(offsets, times.take(order)))
        times, items = times.take(order), items.take(order)
        new_time = _starts_run(times)
        new_time[offsets[:-1]] = True
        if len(tied := np.flatnonzero(~(new_time & np.append(new_time[1:], True)))):
            owners = np.searchsorted(tied, offsets)
            hashes = hash_as_text(user_ids, _USER_SEED), _hashes_at(item_ids, items[tied])
            shuffled = tied[order_within(_runs(new_time[tied]), _tie_keys(Ragged(owners, items[tied]), *hashes))]
            order[tied], items[tied] = order[shuffled], items[shuffled]
        is_first = new_time | _starts_run(items)
        firsts = np.flatnonzero(is_first)

        def merged(values: np.ndarray, merge: np.ufunc) -> np.ndarray:
            return merge.reduceat(values[order], firsts)

        given = rows.column_names
        final: np.ndarray | slice = slice(None)
        if "order" in given:
            final = order_within(_runs(new_time[firsts]), merged(rows["order"].to_numpy(), np.minimum))
        counted, seen = (
            merged(rows[name].to_numpy(), np.logical_or)[final] if name in given else np.ones(len(firsts), bool)
            for name in ("counted", "seen")
        )
        return Shard(
            user_ids,
            item_ids,
            np.searchsorted(firsts, offsets),
            items[is_first][final],
            times[is_first],
            merged(encode(rows["sequence"])[1], np.minimum)[final] if "sequence" in given else np.empty(0, np.int32),
            counted,
            seen,
            merged(rows["role"].to_numpy(), np.minimum)[final] if "role" in given else np.zeros(len(firsts), np.int8),
        )

    @staticmethod
    def read(file: StorePath) -> "Shard":
        return Shard(**read_bundle(file))

    def write(self, file: StorePath) -> None:
        write_bundle(file, self._asdict())

    def users_at(self, events: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets, events, side="right") - 1

    def first_with_item(self, events: np.ndarray) -> np.ndarray:
        """For each of these events, its user's first on the same item."""
        firsts = np.flatnonzero(first_in_row(Ragged(self.offsets, self.items), len(self.item_ids)))
        known, sought = (self.users_at(part) << 32 | self.items[part] for part in (firsts, events))
        order = np.argsort(known)
        return firsts[order[np.searchsorted(known[order], sought)]]

    def by_user(self, values: np.ndarray, keep: np.ndarray) -> Ragged:
        """Each user's part of a value for every event, less the events that `keep` does not mark."""
        return Ragged(self.offsets, values).where(keep)


def _hashes_at(item_ids: pa.Array, items: np.ndarray) -> np.ndarray:
    """By place in `item_ids`, and only of these items: in most logs few events are simultaneous."""
    is_needed, hashes = np.zeros(len(item_ids), bool), np.zeros(len(item_ids), np.uint64)
    is_needed[items] = True
    hashes[is_needed] = hash_as_text(item_ids.filter(is_needed), _ITEM_SEED)
    return hashes


@compiled
def _tie_keys(events: Ragged, user_hashes: np.ndarray, item_hashes: np.ndarray) -> np.ndarray:
    """A hash of each event's user and item. An order by id would teach a model that ids ascend.

    The low bits hold the item, so that equal items meet even where hashes collide.
    """
    offsets, items = events
    keys = np.empty(len(items), np.uint64)
    for user, user_hash in enumerate(user_hashes):
        for event in range(offsets[user], offsets[user + 1]):
            mixed = (user_hash ^ item_hashes[items[event]]) * uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> uint64(32))) * uint64(0xD6E8FEB86659FD93)
            keys[event] = mixed >> uint64(32) << uint64(32) | uint64(items[event])
    return keys


def _runs(starts_run: np.ndarray) -> np.ndarray:
    return np.append(np.flatnonzero(starts_run), len(starts_run))


def _starts_run(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])
