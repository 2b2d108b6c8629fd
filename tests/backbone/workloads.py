"""A backbone with its catalog, tables and requests, put together without Spark."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from cape_spark.backbone.checkpoint import load_tokenizer, token_ids
from cape_spark.backbone.kernel_check import start_engine
from cape_spark.backbone.load import load_backbone
from cape_spark.catalog.trie import Trie, build_trie
from cape_spark.log.histories import Requests
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.pooling import make_pools
from cape_spark.ranking.rankers.cape import Cape
from cape_spark.ranking.tables import Tables
from cape_spark.settings.lists import RecommendSettings
from cape_spark.settings.model import BackboneSettings
from tests.brute_force import build_tables, id_order, make_requests
from tests.shared_data import SHARED


@dataclass(frozen=True)
class Workload:
    backbone: BackboneSettings
    recommend: RecommendSettings
    user_ids: list
    item_ids: list
    requests: Requests
    tables: Tables
    trie: Trie

    @property
    def folder(self):
        return Path(self.backbone.path)

    def distinct_rows(self):
        """One request for each distinct history, shuffled."""
        return np.random.default_rng(0).permutation(np.unique(self.requests.history, axis=0, return_index=True)[1])

    def engine(self, device="cpu", **changes):
        settings = self.backbone.model_copy(update=changes)
        return start_engine(load_backbone(settings, self.folder, device), self.trie, self.recommend)

    def cape(self, engine, requests):
        """The pool and the lists."""
        ranker, inputs = Cape(self.recommend), Inputs(self.tables, self.trie.recommendable, self.recommend, self.trie)
        [pool] = make_pools(inputs, requests, [ranker.recipe], engine.search(requests, self.recommend.expansion))
        return pool, ranker.rank(inputs, requests, pool)


def make_trie(folder, tokens, eligible=None):
    """The trie of each item's token strings."""
    ids = token_ids(load_tokenizer(Path(folder)), pa.array(tokens, pa.list_(pa.string())))
    return build_trie(ids, np.ones(len(tokens), bool) if eligible is None else eligible)


def shared_workload(name):
    """What `cape refresh` would run for one of the settings files in the shared folder."""
    folder = SHARED / "conf"
    conf = tomllib.loads((folder / f"{name}.toml").read_text())
    paths = {key: str((folder / conf["backbone"][key]).resolve()) for key in ("path", "semantic_ids")}
    backbone, recommend = BackboneSettings(**conf["backbone"] | paths), RecommendSettings(**conf["recommend"])
    log = json.loads((folder / conf["interactions"]["path"]).read_text())
    semantic_ids = {int(item): tokens for item, tokens in json.loads(Path(backbone.semantic_ids).read_text()).items()}

    item_ids, tables = build_tables(list(log.values()))
    item_ids += sorted(semantic_ids.keys() - set(item_ids), key=id_order)
    index = {item: place for place, item in enumerate(item_ids)}
    requests = make_requests([[index[item] for item in events] for events in log.values()], recommend.exclude_seen)
    trie = make_trie(backbone.path, [semantic_ids.get(item, []) for item in item_ids])
    return Workload(backbone, recommend, list(log), item_ids, requests, tables, trie)
