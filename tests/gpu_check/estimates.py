"""Counts for one batch on the simulated GPU, and the rate that they suggest for an H100."""

from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from cape_spark.backbone.engine import Engine
from cape_spark.backbone.kernels.fused import Fused
from cape_spark.backbone.load import load_backbone
from cape_spark.backbone.scorer import Scorer
from tests.gpu_check.device import simulated_gpu
from tests.gpu_check.ledger import Ledger
from tests.gpu_check.workloads import deepen


@dataclass(frozen=True)
class Counts:
    users: int
    tree_rows: float
    ledger: Ledger
    variants: dict

    @property
    def megabytes(self):
        """A user, as `tree_rows` and `device_seconds` are."""
        return self.ledger.bytes.total() / self.users / 1e6

    @property
    def device_seconds(self):
        return self.ledger.seconds.total() / self.users

    def rate(self, host_seconds):
        """Users a second where the device and the host overlap, and all the host's work shares one core."""
        return 1 / max(self.device_seconds, host_seconds + self.ledger.host_seconds / self.users)


def count_batch(workload, users=None, dtype="float16"):
    """The whole of CAPE for these many distinct histories; by default as many as a batch would hold."""
    with simulated_gpu(hollow=True) as gpu:
        settings = workload.backbone.model_copy(update={"dtype": dtype})
        backbone = load_backbone(settings, workload.folder, "cuda:0")
        engine = deepen(Engine(backbone.on(Fused(backbone.model.head.dtype)), workload.trie, workload.recommend))
        width, added = workload.recommend.beam_width, workload.recommend.expansion
        rows = workload.distinct_rows()[: users or engine._batch_size(width, engine._slots(width, added))]
        workload.cape(engine, workload.requests.take(rows[:1]))  # reads the opening, which later batches share
        gpu.ledger, steps, extend = Ledger(), [], Scorer._extend

        def counting(scorer, owners, *rest):
            steps.append(len(owners))
            return extend(scorer, owners, *rest)

        with patch.object(Scorer, "_extend", counting):
            workload.cape(engine, workload.requests.take(rows))
    return Counts(len(rows), np.sum(steps) / len(rows), gpu.ledger, gpu.variants)
