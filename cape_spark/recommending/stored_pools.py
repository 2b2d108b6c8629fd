"""What the model scored for each user, as a run keeps it for the next night. Items are stored by id.

Each part holds one range of users' keys, as each chunk does. So a task reads only the two or three parts that overlap
its chunk, however the log and the cluster have changed, and no pool is ever shuffled.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from cape_spark.arrays import PAD
from cape_spark.log.ids import IdLookup
from cape_spark.runs.record import read_if_there
from cape_spark.storage.bundles import pack_bundle, unpack_bundle
from cape_spark.storage.paths import StorePath

POOLS = "pools"
_INDEX = "part-index.json"

logger = logging.getLogger(__name__)


class Part(NamedTuple):
    number: int
    first_key: int
    last_key: int
    checksum: int


class Scored(NamedTuple):
    """A row for each request of a chunk."""

    keys: np.ndarray
    prompts: np.ndarray
    """uint64: a hash of the history's item ids."""
    night: np.ndarray
    """int32: when the model ran."""
    items: np.ndarray
    """int32 [requests, places]: what the scored sources added, and then the beam. All `PAD` where nothing is kept."""
    log_probs: np.ndarray

    def with_rows(self, parts: Sequence[tuple[np.ndarray, np.ndarray | int, np.ndarray, np.ndarray]]) -> "Scored":
        """Each part is some rows, and their new `night`, `items` and `log_probs`."""
        width = max([self.items.shape[1], *(items.shape[1] for _, _, items, _ in parts)])
        shape = len(self.keys), width
        found = Scored(*self[:2], self.night.copy(), np.empty(shape, np.int32), np.empty(shape, np.float32))
        for rows, night, items, log_probs in [(np.arange(shape[0]), *self[2:]), *parts]:
            found.night[rows], found.items[rows], found.log_probs[rows] = night, PAD, -np.inf
            found.items[rows, : items.shape[1]], found.log_probs[rows, : items.shape[1]] = items, log_probs
        return found

    def filled_from(self, folder: StorePath, parts: Sequence[Part], lookup: IdLookup) -> "Scored":
        """With the stored row of each user whose prompt is the same."""
        found = []
        for part in parts:
            is_wanted = part.first_key <= int(self.keys[-1]) and int(self.keys[0]) <= part.last_key
            if is_wanted and (stored := _read(folder, part, lookup)):
                _, rows, own = np.intersect1d(self.keys ^ self.prompts, stored[0] ^ stored[1], return_indices=True)
                found.append((rows, stored.night[own], stored.items[own], stored.log_probs[own]))
        return self.with_rows(found)

    def write(self, folder: StorePath, number: int, lookup: IdLookup) -> Part:
        used = np.flatnonzero(np.bincount(self.items[self.items != PAD]))
        places = np.full(len(lookup.ids) + 1, PAD, np.int32)
        places[used] = np.arange(len(used))
        stream = pa.BufferOutputStream()
        pack_bundle(stream, self._asdict() | {"items": places[self.items], "item_ids": lookup.ids.take(used)})
        content = stream.getvalue()
        with _file(folder, number).writing() as file:
            file.write(content)
        return Part(number, int(self.keys[0]), int(self.keys[-1]), crc32(content))


def write_index(folder: StorePath, parts: Sequence[Part]) -> None:
    (folder / _INDEX).write_json(parts)


def read_index(folder: StorePath) -> list[Part]:
    """Empty if it is lost or damaged."""
    try:
        return TypeAdapter(list[Part]).validate_json(read_if_there(folder / _INDEX))
    except ValueError:
        logger.warning("The pools in %s cannot be read, so all are made afresh", folder)
        return []


def _file(folder: StorePath, number: int) -> StorePath:
    return folder / f"part-{number:05}.arrow"


def _read(folder: StorePath, part: Part, lookup: IdLookup) -> Scored | None:
    content = read_if_there(_file(folder, part.number))
    if not content or crc32(content) != part.checksum:
        return None
    arrays = unpack_bundle(pa.py_buffer(content))
    indexes = np.append(lookup.find(arrays.pop("item_ids")), np.int32(PAD))
    return Scored(**arrays | {"items": indexes[arrays["items"]]})
