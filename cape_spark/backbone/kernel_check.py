"""Starts an engine on the GPU's kernels only once they have agreed with plain torch, on this GPU and these weights."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from cape_spark.arrays import PAD, Ragged
from cape_spark.backbone.branches import Branches
from cape_spark.backbone.engine import Engine
from cape_spark.backbone.lanes import to_device
from cape_spark.backbone.load import Backbone
from cape_spark.backbone.models.layers import Layers
from cape_spark.catalog.trie import Trie
from cape_spark.log.histories import Requests
from cape_spark.settings.lists import RecommendSettings

PROMPTS, ADDED = 4, 25
MEAN_ROUNDINGS, MOST_ROUNDINGS = 3, 12
"""How far the two ways' ℓ may differ, on average and at most, in units of the type's epsilon × (10 + |ℓ|)."""


def start_engine(backbone: Backbone, trie: Trie, recommend: RecommendSettings) -> Engine:
    """If the kernels fail, the engine runs plain torch and its `backbone.kernel_fault` says why."""
    dtype = backbone.model.head.dtype
    if backbone.device.type != "cuda" or dtype == torch.float32 or backbone.settings.plugin:
        return Engine(backbone, trie, recommend)
    random, plain = np.random.default_rng(0), Engine(backbone, trie, recommend)
    requests = _requests(random, trie, recommend.history)
    items = random.choice(trie.leaf_items, (PROMPTS, 2 * ADDED))
    for beams in plain.search(requests):
        items[beams.rows, : min(ADDED, beams.items.shape[1])] = np.maximum(
            beams.items[:, :ADDED], trie.leaf_items.min()
        )
    expected = plain.log_probs(requests, items)
    try:
        from cape_spark.backbone.kernels.fused import Fused

        engine = Engine(backbone.on(Fused(dtype)), trie, recommend)
        with backbone.lanes.taken():
            if not _selects_alike(engine.branches, trie.leaf[items.ravel()]):
                raise ValueError("they choose other beams than plain torch")
        gaps = np.abs(_scores(engine, requests, items) - expected)
        roundings = gaps / (torch.finfo(dtype).eps * (10 - expected))
        if not (roundings.mean() <= MEAN_ROUNDINGS and roundings.max() <= MOST_ROUNDINGS):
            raise ValueError(f"their log-probabilities differ from plain torch's by up to {gaps.max():.2g}")
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # Triton raises many kinds, and so do the C compiler and the driver that it calls
        fault = str(error).strip().rpartition("\n")[2] or type(error).__name__
        return Engine(replace(backbone, kernel_fault=fault), trie, recommend)
    return engine


def _requests(random: np.random.Generator, trie: Trie, history: int) -> Requests:
    """From the shortest history to the longest."""
    items = random.choice(trie.leaf_items, (PROMPTS, history))
    items[np.arange(history) < np.linspace(history - 1, 0, PROMPTS, dtype=int)[:, None]] = PAD
    return Requests(items, Ragged.from_lists([[]] * PROMPTS))


def _scores(engine: Engine, requests: Requests, items: np.ndarray) -> np.ndarray:
    """As a run gets them: partly from the search, and partly after it."""
    scores = np.full(items.shape, np.nan, np.float32)
    for beams in engine.search(requests, ADDED):
        scores[beams.rows] = beams.score(items[beams.rows])
    return scores


@torch.inference_mode()
def _selects_alike(branches: Branches, leaves: np.ndarray) -> bool:
    """Rounding may move a beam's cut, so the search's own kernel is compared on equal inputs, and exactly."""
    random, place = np.random.default_rng(0), partial(to_device, device=branches.device)
    for level, nodes in enumerate(branches.lineage(place(leaves).long())[:-1]):
        log_probs = -random.random((len(nodes), len(branches.codebooks[level]) + 1), np.float32)
        parents = nodes, place(log_probs[:, 0].copy()), place(np.arange(len(nodes)) + PAD), place(log_probs)
        inputs = branches.nodes, branches.most_children[level], *parents
        if not branches.layers.child_keys(*inputs).equal(Layers().child_keys(*inputs)):
            return False
    return True
