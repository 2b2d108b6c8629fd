"""User and item ids, as Arrow arrays of whatever type the log gave them: their order, hash and lookup."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit, uint64

from cape_spark.compiled import compiled
from cape_spark.intrinsics import prefetch
from cape_spark.sorting import rank_dense

MISSING = -1
WITH_POINT = r"^(-?\d+)\.00?$"
"""`501.0` is 501, as pandas writes a column of whole numbers that has a gap. `1.000` may be a thousand."""
_AHEAD = 16


def flat(ids: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, with 64-bit offsets if the ids are text."""
    wide = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(ids.type, ids.type)
    ids = ids.cast(wide)
    return ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids


def order_key(value: Any) -> Any:
    """Numbers order by value, and text by length and then by character, so 9 precedes 10 in every format."""
    return (len(value), value) if isinstance(value, str | bytes) else value


def sort_order(ids: pa.Array) -> np.ndarray:
    """The positions that put `ids` in `order_key` order."""
    keys = {"id": ids}
    if _has_varying_length(ids):
        keys = {"length": (pc.utf8_length if ids.type == pa.large_string() else pc.binary_length)(ids), **keys}
    return pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]).to_numpy().view(np.int64)


def encode(ids: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids in order, and each given id's place among them."""
    if pa.types.is_integer(ids.type) and (ranked := rank_dense(ids.to_numpy())):
        return pa.array(ranked[0]), ranked[1]
    encoded = flat(ids).dictionary_encode()
    order = sort_order(encoded.dictionary)
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return encoded.dictionary.take(order), places[encoded.indices.to_numpy()]


def as_type(ids: pa.Array | pa.ChunkedArray, id_type: pa.DataType) -> pa.Array:
    """The ids in the log's type, and null where it has no such id: `"7"` matches 7, but `"007"` does not."""
    ids = flat(ids)
    if ids.type == id_type:
        return ids
    text = ids.cast(pa.large_string())
    if id_type in (pa.large_string(), pa.large_binary()):
        return text.cast(id_type)
    is_integer = pc.match_substring_regex(text, r"^(0|-?[1-9]\d{0,37})$")
    values = pc.if_else(is_integer, text, None).cast(pa.decimal128(38, 0))
    if pa.types.is_decimal(id_type):
        bounds = 1 - 10**id_type.precision, 10**id_type.precision - 1
    else:
        limits = np.iinfo(id_type.to_pandas_dtype())
        bounds = limits.min, limits.max
    low, high = (pa.scalar(bound, values.type) for bound in bounds)
    return pc.if_else(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)), values, None).cast(id_type)


def hash_ids(ids: pa.Array | pa.ChunkedArray, seed: int = 0) -> np.ndarray:
    """uint64, the same on every machine."""
    hashes = np.empty(len(ids), np.uint64)
    _hash_all(_bytes_of(flat(ids)), np.uint64(seed), hashes)
    return hashes


def hash_as_text(ids: pa.Array, seed: int) -> np.ndarray:
    """`hash_ids`, but the same for 7 and `"7"`."""
    return hash_ids(ids if _has_varying_length(flat(ids)) else ids.cast(pa.large_string()), seed)


def sample_draws(ids: pa.Array, seed: int) -> np.ndarray:
    """A seeded number in [0, 1) for each id, which depends on neither its type nor its partition."""
    return (hash_as_text(ids, seed + 1) >> np.uint64(11)) / 2.0**53


class IdLookup(NamedTuple):
    """A hash table over distinct ids. Unlike Arrow's own, it can be saved once and mapped by every worker."""

    ids: pa.Array
    slots: np.ndarray

    @staticmethod
    def of(ids: pa.Array) -> "IdLookup":
        slots = np.full(2 ** (len(ids) * 3 // 2 + 1).bit_length(), MISSING, np.int32)
        _insert(hash_ids(ids), slots)
        return IdLookup(ids, slots)

    def find(self, wanted: pa.Array) -> np.ndarray:
        """Each wanted id's place in `ids`, or `MISSING`."""
        wanted = as_type(wanted, self.ids.type)
        places = np.full(len(wanted), MISSING, np.int32)
        _find(_bytes_of(self.ids), self.slots, _bytes_of(wanted), hash_ids(wanted), places)
        places[wanted.is_null().to_numpy(zero_copy_only=False)] = MISSING
        return places


class _Bytes(NamedTuple):
    data: np.ndarray
    offsets: np.ndarray  # empty for ids of a fixed width
    width: int
    size: int


def _has_varying_length(ids: pa.Array) -> bool:
    return ids.type in (pa.large_string(), pa.large_binary())


def _bytes_of(ids: pa.Array) -> _Bytes:
    def view(buffer: pa.Buffer | None, dtype: type) -> np.ndarray:
        return np.frombuffer(memoryview(buffer or b"").toreadonly(), dtype)

    data = view(ids.buffers()[-1], np.uint8)
    if _has_varying_length(ids):
        return _Bytes(data, view(ids.buffers()[1], np.int64)[ids.offset :], 0, len(ids))
    return _Bytes(data[ids.offset * ids.type.byte_width :], view(None, np.int64), ids.type.byte_width, len(ids))


@njit(inline="always")
def _bounds(ids: _Bytes, place: int) -> tuple[int, int]:
    return (place * ids.width, (place + 1) * ids.width) if ids.width else (ids.offsets[place], ids.offsets[place + 1])


@compiled(_nrt=False)  # counting references would cost more than hashing does
def _hash_all(ids: _Bytes, seed: int, hashes: np.ndarray) -> None:
    """FNV-1a, then a multiply-and-shift finish so that the low bits are mixed too."""
    data = ids.data
    for place in range(ids.size):
        start, stop = _bounds(ids, place)
        state = uint64(0xCBF29CE484222325) + seed * uint64(0x9E3779B97F4A7C15)
        for position in range(uint64(start), uint64(stop)):
            state = (state ^ data[position]) * uint64(0x100000001B3)
        state = (state ^ (state >> uint64(32))) * uint64(0xD6E8FEB86659FD93)
        hashes[place] = state ^ (state >> uint64(32))


@compiled
def _insert(hashes: np.ndarray, slots: np.ndarray) -> None:
    mask = uint64(len(slots) - 1)
    for place, slot in enumerate(hashes):
        prefetch(slots, hashes[min(place + _AHEAD, len(hashes) - 1)] & mask)
        while slots[slot & mask] != MISSING:
            slot += uint64(1)
        slots[slot & mask] = place


@compiled(_nrt=False)
def _find(ids: _Bytes, slots: np.ndarray, wanted: _Bytes, hashes: np.ndarray, places: np.ndarray) -> None:
    mask, known, sought = uint64(len(slots) - 1), ids.data, wanted.data
    for number, slot in enumerate(hashes):
        prefetch(slots, hashes[min(number + 2 * _AHEAD, len(hashes) - 1)] & mask)
        soon, _ = _bounds(ids, max(0, slots[hashes[min(number + _AHEAD, len(hashes) - 1)] & mask]))
        prefetch(known, soon)
        start, stop = _bounds(wanted, number)
        while slots[slot & mask] != MISSING:
            other_start, other_stop = _bounds(ids, slots[slot & mask])
            matched = 0
            if other_stop - other_start == stop - start:
                while matched < stop - start and known[other_start + matched] == sought[start + matched]:
                    matched += 1
                if matched == stop - start:
                    places[number] = slots[slot & mask]
                    break
            slot += uint64(1)
