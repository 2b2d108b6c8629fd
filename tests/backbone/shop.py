"""A small catalog with a tiny backbone, and the method's rules for one request on top of `transformers`."""

from pathlib import Path

import numpy as np

from cape_spark.arrays import PAD
from cape_spark.backbone.kernel_check import start_engine
from cape_spark.backbone.load import load_backbone
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pool import Origin
from cape_spark.ranking.pooling import Recipe, Source, make_pools, scored_count
from cape_spark.ranking.tables import Tables
from cape_spark.settings.lists import RecommendSettings
from tests.backbone.workloads import make_trie
from tests.tiny_backbone import random_semantic_ids, write_backbone

ITEMS = 40
HISTORIES = [[3], [5, 1, 1, 30, 22, 9, 17, 4, 38, 12], [20, 7, 33]]


class Shop:
    def __init__(self, folder, family="t5", *, tokens=None, eligible=None, config=None, **settings):
        """`tokens` are each item's code tokens, and `settings` change the backbone's."""
        self.folder = Path(folder)
        tokens = tokens or list(random_semantic_ids(range(ITEMS)).values())
        written = write_backbone(folder, family=family, semantic_ids=dict(enumerate(tokens)), config=config)
        self.settings = written.model_copy(update=settings)
        self.trie = make_trie(folder, tokens, eligible)

    def engine(self, device="cpu", *, width=6, top_k=1, **settings):
        backbone = load_backbone(self.settings.model_copy(update=settings), self.folder, device)
        return start_engine(backbone, self.trie, RecommendSettings(beam_width=width, top_k=top_k))

    def add_all(self, inputs, requests, beam, count):
        """A source that adds every item that it may."""
        items = np.tile(np.arange(len(self.trie.leaf), dtype=np.int32), (len(beam), 1))
        for row in range(len(beam)):
            items[row, np.isin(items[row], [*beam[row], *requests.seen.row(row)]) | ~self.trie.recommendable] = PAD
        return items


def scores_of(pool, row, source=None):
    """One request's items with their ℓ, in the pool's order."""
    used = (pool.items[row] != PAD) & (source is None or pool.origin[row] == source)
    scores = dict(zip(pool.items[row, used].tolist(), pool.log_prob[row, used].tolist(), strict=True))
    assert len(scores) == used.sum(), "an item is in the pool twice"
    return scores


def pools(engine, requests, sources=(), **search):
    """One pool for each function that proposes items; with none, one pool that holds the beam alone."""
    inputs = Inputs(Tables(0, np.empty(0), {}), engine.trie.recommendable, engine.recommend, engine.trie)
    recipes = [Recipe((Source(Origin.COOCCURRENCE, own, engine.recommend.expansion),)) for own in sources] or [Recipe()]
    return make_pools(inputs, requests, recipes, engine.search(requests, scored_count(recipes), **search))
