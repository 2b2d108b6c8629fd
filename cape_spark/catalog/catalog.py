"""The catalog: the tables' items, then those that only the semantic-ID file knows, with their trie.

One task builds it, and every worker maps it. The trie has one more item than there are ids, with no semantic ID, which
stands for any item that neither knows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cape_spark.arrays import Ragged
from cape_spark.backbone.checkpoint import load_tokenizer, token_ids
from cape_spark.backbone.pinning import PinnedCheckpoint
from cape_spark.backbone.prompts import Template
from cape_spark.catalog.items import read_items
from cape_spark.catalog.semantic_ids import read_ids, read_semantic_ids
from cape_spark.catalog.trie import Trie, build_trie
from cape_spark.errors import InputError
from cape_spark.log.ids import MISSING, IdLookup, as_type, sort_order
from cape_spark.settings.model import BackboneSettings
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.cache import Cache
from cape_spark.storage.paths import StorePath


class Catalog(NamedTuple):
    lookup: IdLookup
    trie: Trie


@dataclass(frozen=True)
class CatalogCounts:
    items: int
    recommendable_items: int
    items_without_semantic_id: int
    items_without_events: int
    semantic_ids_of_another_type: int
    """Their ids cannot be written in the log's type, as `007` cannot be an integer."""
    unknown_eligible_items: int


@dataclass(frozen=True)
class CatalogSources:
    items: StorePath
    semantic_ids: StorePath
    eligible: StorePath | None
    backbone: BackboneSettings
    weights: PinnedCheckpoint
    min_id_match: float

    def build(self, file: StorePath) -> CatalogCounts:
        logged = read_items(self.items, "item_id")
        named, token_names = read_semantic_ids(self.semantic_ids)
        typed = as_type(named, logged.type)
        indexes = IdLookup.of(logged).find(typed)
        matched = int(np.count_nonzero(indexes != MISSING))
        if matched < self.min_id_match * min(len(logged), len(named)):
            raise InputError(
                f"Only {matched:,} of the log's {len(logged):,} items are among the {len(named):,} in "
                f"backbone.semantic_ids. The log has ids like {logged[:3].to_pylist()}, and the file like "
                f"{named[:3].to_pylist()}. If that is as it should be, lower checks.min_id_match."
            )
        new = np.flatnonzero((indexes == MISSING) & typed.is_valid().to_numpy(zero_copy_only=False))
        new = new[sort_order(typed.take(new))]
        indexes[new] = len(logged) + np.arange(len(new))
        lookup = IdLookup.of(pa.concat_arrays([logged, typed.take(new)]))

        tokenizer = load_tokenizer(self.weights.folder())
        tokens = token_ids(tokenizer, token_names)
        rows = np.full(len(lookup.ids) + 1, tokens.row_count)  # an empty row, added next
        rows[indexes[indexes != MISSING]] = np.flatnonzero(indexes != MISSING)
        tokens = Ragged(np.append(tokens.offsets, tokens.offsets[-1]), tokens.values).take(rows)

        allowed = lookup.find(read_ids(self.eligible, "item_id")) if self.eligible else np.arange(len(lookup.ids))
        eligible = np.zeros(len(rows), bool)
        eligible[allowed[allowed != MISSING]] = True
        trie = build_trie(tokens, eligible)
        Template.fit(self.backbone, tokenizer, trie)  # refuses a bad prompt before any worker loads the model
        write_bundle(file, lookup._asdict() | trie._asdict())
        return CatalogCounts(
            items=len(lookup.ids),
            recommendable_items=int(trie.recommendable.sum()),
            items_without_semantic_id=int(np.count_nonzero(tokens.lengths[:-1] == 0)),
            items_without_events=len(new),
            semantic_ids_of_another_type=typed.null_count,
            unknown_eligible_items=int(np.count_nonzero(allowed == MISSING)),
        )


def map_catalog(file: StorePath, cache: Cache) -> Catalog:
    arrays = read_bundle(cache.local(file))
    return Catalog(IdLookup(*map(arrays.pop, IdLookup._fields)), Trie(**arrays))
