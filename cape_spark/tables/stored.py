"""The packed spans on storage: one file a shard, with every product's records, ordered by row, and its columns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from cape_spark.ranking.tables import map_array
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.cache import Cache
from cape_spark.storage.paths import StorePath
from cape_spark.tables.blocks import Slice
from cape_spark.tables.spans import Packed


def write_spans(folder: StorePath, shard: int, packed: Mapping[str, Packed]) -> None:
    arrays = {f"{name} {field}": array for name, own in packed.items() for field, array in own._asdict().items()}
    write_bundle(folder / str(shard), arrays)


@dataclass(frozen=True)
class StoredSpans:
    folder: StorePath
    products: tuple[str, ...]
    bases: np.ndarray
    """[shards, products]: where each one's columns begin when all are joined."""
    cache: Cache

    def read(self, shard: int, *, cached: bool = False) -> list[Packed]:
        file = self.folder / str(shard)
        arrays = read_bundle(self.cache.local(file) if cached else file)
        return [Packed(*(arrays[f"{name} {field}"] for field in Packed._fields)) for name in self.products]

    def cut(self, shards: Mapping[int, list[Packed]], edges: list[int]) -> list[list[Slice]]:
        """These shards' spans for each range of rows between two edges."""
        blocks: list[list[Slice]] = [[] for _ in edges[1:]]
        for shard, packed in shards.items():
            for name, base, (records, _) in zip(self.products, self.bases[shard].tolist(), packed, strict=True):
                cuts = np.searchsorted(records[:, 0], np.array(edges, records.dtype)).tolist()
                for slices, (first, end) in zip(blocks, pairwise(cuts), strict=True):
                    if first < end:
                        slices.append(Slice(name, base, records[first:end]))
        return blocks

    def map_columns(self, pieces: Callable[[], Iterable[np.ndarray]]) -> np.ndarray:
        """All columns, which spans point into at random, from the node's one copy. `pieces` gives them in order."""

        def join(local: Path) -> None:
            with (local / "columns").open("wb") as file:
                file.writelines(piece.data for piece in pieces())

        return map_array(self.cache.folder(f"columns of {self.folder}", join) / "columns", np.int32)
