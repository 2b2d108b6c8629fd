"""The model stage: what a task needs to turn requests into scored pools."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from pyspark.sql import SparkSession

from cape_spark.backbone.pinning import PinnedCheckpoint
from cape_spark.catalog.catalog import Catalog
from cape_spark.log.histories import Requests
from cape_spark.log.ids import IdLookup
from cape_spark.settings.lists import RecommendSettings
from cape_spark.settings.model import BackboneSettings
from cape_spark.spark.devices import gpu_slots, is_local, task_device
from cape_spark.spark.tasks import progress, run_tasks, task_slots
from cape_spark.storage.cache import Cache
from cape_spark.storage.paths import StorePath

if TYPE_CHECKING:
    from cape_spark.backbone.engine import Beams, Engine

logger = logging.getLogger(__name__)

Input = TypeVar("Input")
Result = TypeVar("Result")

_CHUNKS_PER_SLOT = 24  # the last chunk of a slot then leaves the others idle only briefly
_CHUNKS_PER_GPU_TASK = 32  # enough to repay loading the model
_CPU_REQUESTS, _GPU_REQUESTS = (256, 5_000), (8_000, 50_000)  # from what repays a task to what a crash may lose


@dataclass(frozen=True)
class ModelStage:
    """Made on the driver and handed to tasks, which call `engine` and `catalog`."""

    backbone: BackboneSettings | None
    """Without one the stage has only its catalog, and never loads torch."""
    recommend: RecommendSettings
    weights: PinnedCheckpoint | None
    catalog_file: StorePath
    cache: Cache

    @property
    def device(self) -> str:
        return self.backbone.device if self.backbone else "cpu"

    def catalog(self) -> Catalog:
        return Catalog.map(self.catalog_file, self.cache)

    def lookup(self) -> IdLookup:
        return self.catalog().lookup

    def engine(self) -> "Engine":
        trie, engines = self.catalog().trie, _engines(self)
        assert self.backbone and self.weights and trie  # noqa: PT018
        if (device := task_device(self.backbone.device)) not in engines:
            # Imported here, so that the driver and the table stages never pay for torch.
            from cape_spark.backbone.kernel_check import start_engine
            from cape_spark.backbone.load import load_backbone

            backbone = load_backbone(self.backbone, self.weights.folder(), device)
            engines[device] = start_engine(backbone, trie, self.recommend)
        return engines[device]

    def search(self, requests: Requests, added: int, *how: Any) -> Iterator["Beams"]:
        """`Engine.search`, within each request's segment. There are no beams without a backbone."""
        if not (self.backbone and len(requests)):
            return
        if requests.segments is None:
            yield from self.engine().search(requests, added, *how)
            return
        whole, segments = self.engine(), self.catalog().segments
        assert segments
        for rows in requests.by_segment():
            engine = whole.within(segments.items(requests.segments[rows[0]]))
            for beams in engine.search(requests.take(rows), added, *how) if engine else ():
                beams.requests, beams.rows = requests, rows[beams.rows]
                yield beams

    def run(
        self, spark: SparkSession, title: str, work: Callable[[Input], Result], inputs: Sequence[Input]
    ) -> list[Result]:
        """`run_tasks`, for work that uses the engine.

        On a CPU each input is a task, and the worker keeps its model. On a GPU a task takes many, on several threads.
        """
        if not inputs or not (slots := gpu_slots(spark, self.device)):
            return run_tasks(spark, title, work, inputs)
        waves = 1 if is_local(spark.sparkContext.master) else -(-len(inputs) // (slots * _CHUNKS_PER_GPU_TASK))
        tasks = min(slots * waves, len(inputs))
        cuts = (len(inputs) * task // tasks for task in range(tasks + 1))
        shares = [inputs[start:end] for start, end in pairwise(cuts)]
        results, faults = zip(*run_tasks(spark, title, partial(self.run_on_gpu, title, work), shares), strict=True)
        for fault in sorted(set(filter(None, faults))):
            logger.warning("%s: plain torch ran in place of the GPU kernels: %s", title, fault)
        return list(chain.from_iterable(results))

    def run_on_gpu(
        self, title: str, work: Callable[[Input], Result], inputs: Sequence[Input]
    ) -> tuple[list[Result], str | None]:
        """One task: its results, and any fault of its kernels.

        It holds the model only while it runs, since Spark may give the GPU's next task to any worker.
        """
        import torch

        try:
            # One thread more than there are lanes ranks and writes while the others search.
            with ThreadPoolExecutor(self.engine().backbone.lanes.count + 1) as threads:
                paired = zip(progress(title, inputs), threads.map(work, inputs), strict=True)
                return [result for _, result in paired], self.engine().backbone.kernel_fault
        finally:
            _engines.cache_clear()
            gc.collect()
            torch.cuda.empty_cache()

    def chunk_size(self, spark: SparkSession, requests: int, one_in: int = 1) -> int:
        """The model runs for about one in `one_in` of the requests."""
        gpus = gpu_slots(spark, self.device)
        fewest, most = _GPU_REQUESTS if gpus else _CPU_REQUESTS
        even = -(-requests // (_CHUNKS_PER_SLOT * (gpus or task_slots(spark))))
        fewest = min(fewest * one_in, max(fewest, even * _CHUNKS_PER_SLOT // 2))
        return self.recommend.users_per_task or min(max(even, fewest), most)


@lru_cache(maxsize=1)
def _engines(_: ModelStage) -> dict[str, "Engine"]:
    """This worker's engines by device. Those of an earlier run are dropped before the next are loaded."""
    return {}
