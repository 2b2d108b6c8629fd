"""Made-up models and data with the sizes of real ones, and the task that turns them into Parquet."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from cape_spark.arrays import Ragged
from cape_spark.backbone.engine import Engine
from cape_spark.backbone.stage import ModelStage
from cape_spark.catalog.catalog import Catalog
from cape_spark.log.chunks import Chunk, Targets
from cape_spark.log.ids import IdLookup
from cape_spark.ranking.rankers.cape import Cape
from cape_spark.ranking.tables import SEQUENCE, USER, Table, Tables
from cape_spark.recommending.tasks import ListMaker
from cape_spark.settings.lists import RecommendSettings
from cape_spark.storage.cache import Cache
from cape_spark.storage.paths import open_path
from tests.backbone.workloads import Workload, make_trie
from tests.brute_force import make_requests
from tests.tiny_backbone import spell, write_backbone

TIGER = {"d_model": 128, "d_ff": 1024, "d_kv": 64, "num_heads": 6, "num_layers": 4}
QWEN_1_5B = {
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "head_dim": 128,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "num_hidden_layers": 1,
    "tie_word_embeddings": True,
}
QWEN_LAYERS, QWEN_VOCABULARY, QWEN_OPENING = 28, 152_225, 69
"""The checkpoint holds one layer, which `deepen` repeats."""


def tiger(folder, users):
    """TIGER on Amazon Beauty's sizes: 12,101 items with four codes, and histories of five items or more."""
    random = np.random.default_rng(0)
    first = np.where(np.arange(12_101) < 400, 0, random.integers(197, size=12_101))  # one crowded prefix, as there
    codes = np.column_stack([first, random.integers(256, size=(len(first), 3))])
    lengths = 4 + random.geometric(0.25, users)
    return _workload(folder, "t5", TIGER, codes, lengths)


def qwen(folder, users, softmax="codebook"):
    """Qwen2.5-1.5B's shape on the sizes of MiniOneRec's Industrial set: 3,686 items with three codes."""
    random = np.random.default_rng(0)
    codes = random.integers([48, 256, 256], size=(3686, 3))
    config = QWEN_1_5B | ({"vocab_size": QWEN_VOCABULARY} if softmax == "vocabulary" else {})
    # The tokenizer makes a token of each character.
    text = {"prompt": "o" * QWEN_OPENING + "{history}" + "c" * 5, "separator": ", ", "softmax": softmax}
    return _workload(folder, "qwen2", config, codes, 3 + random.geometric(0.3, users), **text)


def deepen(engine):
    """Gives a model of `QWEN_1_5B` its full depth."""
    model = engine.backbone.model
    if hasattr(model, "blocks"):
        config, inner = QWEN_1_5B, QWEN_1_5B["intermediate_size"]
        model.blocks, model._openings = model.blocks * QWEN_LAYERS, {}
        model.bytes_per_token = 2 * (2 * QWEN_LAYERS * config["num_key_value_heads"] * config["head_dim"] + inner)
    return engine


def _workload(folder, family, config, codes, lengths, **settings):
    random, items = np.random.default_rng(1), len(codes)
    tokens = list(map(spell, codes))
    backbone = write_backbone(folder, family=family, semantic_ids=dict(enumerate(tokens)), config=config)
    events = np.split((items * random.random(lengths.sum()) ** 3).astype(int), np.cumsum(lengths)[:-1])
    tables = Tables(items // 5, np.ones(items, np.int64), {name: _table(random, items) for name in (USER, SEQUENCE)})
    return Workload(
        backbone.model_copy(update=settings),
        RecommendSettings(exclude_seen=True),
        list(range(len(lengths))),
        list(range(items)),
        make_requests(events, exclude_seen=True),
        tables,
        make_trie(folder, tokens),
    )


def _table(random, items):
    """Popular items have 100 tail neighbours, and the rarest have 20. Most counts are 1."""
    lengths = np.clip(100 * items // 5 // np.arange(1, items + 1), 20, 100)
    rows = [random.choice(items - items // 5, length, replace=False) + items // 5 for length in lengths]
    neighbors = Ragged.from_lists(rows)
    counts = random.geometric(0.8, len(neighbors.values)).astype(np.int32)
    order = np.lexsort([neighbors.values, -counts, neighbors.owners])
    nothing = np.zeros(items, np.int32)
    return Table(neighbors.offsets, neighbors.values[order], counts[order], nothing, nothing.astype(np.int64))


@dataclass(frozen=True)
class LoadedStage(ModelStage):
    loaded: Engine

    def engine(self):
        return self.loaded


def list_maker(workload, engine, folder, chunk_size):
    """What `cape recommend` hands to its tasks, for the workload's requests in chunks of this size."""
    root, count = open_path(Path(folder)), len(workload.requests)
    lookup = IdLookup.of(pa.array(workload.item_ids))
    Catalog(lookup, workload.trie.recommendable, workload.trie).write(root / "catalog")
    chunks, nothing = [], np.empty(0, np.int32)
    for rows in np.array_split(np.arange(count), -(-count // chunk_size)):
        chunks.append(root / f"chunk-{len(chunks)}")
        Chunk(workload.requests.take(rows), pa.array(rows), rows, Targets(nothing, nothing, nothing)).write(chunks[-1])
    cache = Cache("gpu-check", str(folder))
    stage = LoadedStage(workload.backbone, workload.recommend, None, root / "catalog", cache, engine)
    return ListMaker(stage, Cape(workload.recommend), lambda: workload.tables, chunks, root, root / "receipts")
