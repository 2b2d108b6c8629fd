"""The host's own work for a user, from a chunk's file to written Parquet, with the device's answers drawn by chance."""

import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch

from tests.gpu_check.workloads import list_maker

BATCH_SIZE, CHUNK_SIZE = 3000, 25_000


@contextmanager
def instant_device(engine):
    random, trie, width = np.random.default_rng(0), engine.trie, engine.recommend.beam_width
    leaves = torch.from_numpy(random.choice(trie.leaf[trie.recommendable], (BATCH_SIZE, width))).long()
    scores = -10 * torch.rand(CHUNK_SIZE * 4 * width)

    def score(_, items):
        return scores[: items.numel()].view(items.shape)

    def scorer(_, prompts):
        return SimpleNamespace(prompt_count=prompts.row_count, score=score, check_finite=lambda: None)

    with (
        patch.object(engine.backbone.model, "encode", lambda prompts, *_: prompts),
        patch("cape_spark.backbone.engine.Scorer", scorer),
        patch("cape_spark.backbone.engine.search", lambda scorer, *_: [leaves[: scorer.prompt_count]]),
    ):
        yield


def host_seconds(workload, folder, repeats=5):
    """CPU seconds a user, over all threads: the least of some runs, of which the first compiles."""
    engine = workload.engine(batch_size=BATCH_SIZE)
    maker, times = list_maker(workload, engine, folder, CHUNK_SIZE), []
    with instant_device(engine):
        for _ in range(repeats):
            start = time.process_time()
            for number in range(len(maker.chunks)):
                maker.make_lists(number)
            times.append(time.process_time() - start)
    return min(times) / len(workload.requests)
