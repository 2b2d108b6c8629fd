"""What the pairing check finds on real backbones, with the right index and with wrong ones. It needs no Spark.

python -m tests.benchmarks.pairing SETTINGS.toml... [--stale INDEX.json]
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cape_spark import InputError, load_settings
from cape_spark.backbone.engine import Engine
from cape_spark.backbone.load import load_backbone
from cape_spark.backbone.pairing import count_wins, judge, sample_examples
from cape_spark.log.ids import IdLookup, flat
from cape_spark.log.shards import Shard
from tests.backbone.workloads import make_trie


def read_shard(path):
    if path.endswith(".json"):
        log = json.loads(Path(path).read_text())
        rows = [(user, item, time) for user, items in log.items() for time, item in enumerate(items)]
        return Shard.of(pa.table(list(map(list, zip(*rows, strict=True))), names=["user", "item", "time"]))
    rows = pq.read_table(path)
    times = rows["timestamp"].cast(pa.int64())
    return Shard.of(pa.table({"user": rows["user_id"], "item": rows["item_id"], "time": times}))


def wins_of(settings, backbone, shard, index):
    lookup = IdLookup.of(flat(pa.array(index)))
    trie = make_trie(settings.backbone.path, [*index.values(), []])
    examples = sample_examples(shard, lookup, trie, settings.recommend.history)
    return count_wins(Engine(backbone, trie, settings.recommend), lookup, examples, 0)


def indexes_from(index, stale):
    ids, tokens = sorted(index, key=lambda item: (len(item), item)), dict(index)
    yield "right", index
    yield "off by one", dict(zip(ids, map(index.get, ids[1:] + ids[:1]), strict=True))
    moved = np.random.default_rng(0).choice(ids, len(ids) // 4, replace=False).tolist()
    yield "a quarter shuffled", tokens | dict(zip(moved, map(index.get, moved[1:] + moved[:1]), strict=True))
    if stale:
        known = {token for row in index.values() for token in row}
        yield "stale", {item: row for item, row in json.loads(Path(stale).read_text()).items() if known >= set(row)}


def measure(files, stale=None):
    settings = load_settings(*files)
    backbone = load_backbone(settings.backbone, Path(settings.backbone.path), "cpu")
    shard = read_shard(settings.interactions.path)
    for name, index in indexes_from(json.loads(Path(settings.backbone.semantic_ids).read_text()), stale):
        wins = wins_of(settings, backbone, shard, index)
        try:
            verdict = "passes" if judge(wins) else "too few users"
        except InputError:
            verdict = "refused"
        print(f"{name:20}{len(wins):5} users  {wins.mean(axis=0).round(3)}  {verdict}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--stale")
    measure(**vars(parser.parse_args()))
