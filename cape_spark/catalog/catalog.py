"""The catalog: the tables' items, then those that only the semantic-ID file knows, and which of them may be listed.

One task builds it, and every worker maps it. Its arrays have one more item than there are ids, which is never eligible
and stands for any item that neither knows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cape_spark.arrays import Ragged
from cape_spark.catalog.items import read_items
from cape_spark.catalog.labels import SEGMENT, Segments
from cape_spark.catalog.semantic_ids import read_ids
from cape_spark.catalog.trie import Trie, build_trie
from cape_spark.errors import InputError
from cape_spark.log.ids import MISSING, IdLookup, as_type, flat, sort_order
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.cache import Cache
from cape_spark.storage.parquet import read_table
from cape_spark.storage.paths import StorePath


class Catalog(NamedTuple):
    lookup: IdLookup
    eligible: np.ndarray
    trie: Trie | None
    """None without a backbone."""
    segments: Segments | None = None
    """With these, `eligible` and `trie` hold the items of any segment."""
    attributes: np.ndarray | None = None
    """`read_attributes`, for the columns of `recommend.max_per` by name."""

    @property
    def recommendable(self) -> np.ndarray:
        """Marks the eligible items that the backbone, if there is one, can score."""
        return self.trie.recommendable if self.trie else self.eligible

    def write(self, file: StorePath) -> None:
        arrays = {"eligible": self.eligible} | ({} if self.attributes is None else {"attributes": self.attributes})
        for part in (self.lookup, self.trie, self.segments):
            arrays |= part._asdict() if part else {}
        write_bundle(file, arrays)

    @staticmethod
    def map(file: StorePath, cache: Cache) -> "Catalog":
        arrays = read_bundle(cache.local(file))

        def part(kind: Any) -> Any:
            return kind(*map(arrays.get, kind._fields)) if kind._fields[0] in arrays else None

        return Catalog(part(IdLookup), arrays["eligible"], part(Trie), part(Segments), arrays.get("attributes"))


@dataclass(frozen=True)
class CatalogCounts:
    items: int
    recommendable_items: int
    items_without_semantic_id: int
    items_without_events: int
    semantic_ids_of_another_type: int
    """Their ids cannot be written in the log's type, as `007` cannot be an integer."""
    unknown_eligible_items: int


def build_catalog(
    items: StorePath,
    eligible_table: StorePath | None,
    read_tokens: Callable[[], tuple[pa.Array, Ragged]] | None,
    min_id_match: float,
    has_segments: bool = False,
) -> tuple[Catalog, CatalogCounts]:
    """`read_tokens` gives the ids of the items that have a semantic ID, and its tokens for each."""
    logged = read_items(items, "item_id")
    named, tokens = read_tokens() if read_tokens else (logged[:0], Ragged.from_lists([]))
    typed = as_type(named, logged.type)
    indexes, new = append_unknown(logged, typed)
    if (matched := len(typed) - typed.null_count - len(new)) < min_id_match * min(len(logged), len(named)):
        raise InputError(
            f"Only {matched:,} of the log's {len(logged):,} items are among the {len(named):,} in "
            f"backbone.semantic_ids. The log has ids like {logged[:3].to_pylist()}, and the file like "
            f"{named[:3].to_pylist()}. If that is as it should be, lower checks.min_id_match."
        )
    lookup = IdLookup.of(pa.concat_arrays([logged, typed.take(new)]))

    rows = np.full(len(lookup.ids) + 1, tokens.row_count)  # an empty row, added next
    rows[indexes[indexes != MISSING]] = np.flatnonzero(indexes != MISSING)
    tokens = Ragged(np.append(tokens.offsets, tokens.offsets[-1]), tokens.values).take(rows)

    allowed = lookup.find(read_ids(eligible_table, "item_id")) if eligible_table else np.arange(len(lookup.ids))
    eligible = np.zeros(len(rows), bool)
    eligible[allowed[allowed != MISSING]] = True
    if not eligible.any():
        raise InputError("No item can be recommended: recommend.eligible names none that is known.")
    catalog = Catalog(lookup, eligible, build_trie(tokens, eligible) if read_tokens else None)
    if eligible_table and has_segments:
        labelled = read_table(eligible_table, ["item_id", SEGMENT])
        catalog = catalog._replace(segments=Segments.of(lookup.find(flat(labelled["item_id"])), labelled[SEGMENT]))
    return catalog, CatalogCounts(
        items=len(lookup.ids),
        recommendable_items=int(catalog.recommendable.sum()),
        items_without_semantic_id=int(np.count_nonzero(tokens.lengths[:-1] == 0)) if read_tokens else 0,
        items_without_events=len(new),
        semantic_ids_of_another_type=typed.null_count,
        unknown_eligible_items=int(np.count_nonzero(allowed == MISSING)),
    )


def append_unknown(known: pa.Array, ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each id's index when those that `known` lacks follow it in id order, and the positions of those in that order."""
    indexes = IdLookup.of(known).find(ids)
    new = np.flatnonzero((indexes == MISSING) & ids.is_valid().to_numpy(zero_copy_only=False))
    new = new[sort_order(ids.take(new))]
    indexes[new] = len(known) + np.arange(len(new))
    return indexes, new
