"""A shard: every event of some users, in order, as arrays. The log is read once, into these."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cape_spark.arrays import Ragged, offsets_of
from cape_spark.data.ids import encode
from cape_spark.data.rows import Role
from cape_spark.sorting import group_by, order_within
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.places import Place


class Shard(NamedTuple):
    """User u's events are `offsets[u]:offsets[u + 1]` of the other arrays, by time and then by item id."""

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
        """From events in any order. Rows equal in user, item and time become one, in the first of their visits."""
        user_ids, users = encode(rows["user"])
        item_ids, items = encode(rows["item"])
        times = rows["time"].to_numpy()
        visits = encode(rows["sequence"])[1] if "sequence" in rows.column_names else np.empty(0, np.int32)

        offsets, order = group_by(users, len(user_ids))
        order = order[order_within(offsets, times[order])]
        times = times[order]
        new_time = _starts_run(times)
        new_time[offsets[:-1]] = True
        if not new_time.all():
            ties = items.astype(np.int64) << 32 | (visits if len(visits) else 0)
            order = order[order_within(np.append(np.flatnonzero(new_time), len(order)), ties[order])]
        items = items[order]
        is_first = new_time | _starts_run(items)
        firsts = np.flatnonzero(is_first)

        def flag(name: str) -> np.ndarray:
            if name not in rows.column_names:
                return np.ones(len(firsts), bool)
            return np.logical_or.reduceat(rows[name].to_numpy()[order], firsts)

        kept = order[firsts]
        roles = (
            rows["role"].to_numpy()[kept] if "role" in rows.column_names else np.full(len(kept), Role.TRAIN, np.int8)
        )
        visits = visits[kept] if len(visits) else visits
        return Shard(
            user_ids,
            item_ids,
            offsets_of(is_first)[offsets],
            items[firsts],
            times[firsts],
            visits,
            flag("counted"),
            flag("seen"),
            roles,
        )

    @staticmethod
    def read(place: Place) -> "Shard":
        return Shard(**read_bundle(place))

    def write(self, place: Place) -> None:
        write_bundle(place, self._asdict())

    def by_user(self, values: np.ndarray, keep: np.ndarray) -> Ragged:
        """Each user's part of a value for every event, less the events that `keep` does not mark."""
        return Ragged(self.offsets, values).where(keep)


def _starts_run(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])
