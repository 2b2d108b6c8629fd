"""Which device a task runs the model on."""

import logging
import os
import shutil

from pyspark import TaskContext
from pyspark.sql import SparkSession

from cape_spark.spark.tasks import task_slots

TASK_GPUS, EXECUTOR_GPUS = "spark.task.resource.gpu.amount", "spark.executor.resource.gpu.amount"
EXECUTOR_CORES = "spark.executor.cores"

logger = logging.getLogger(__name__)


def is_local(master: str | None) -> bool:
    return master is None or master.partition("[")[0] == "local"


def device_setting(spark: SparkSession, device: str) -> str:
    """`backbone.device`, where `auto` no longer allows the CPU if the executors hold GPUs."""
    return "cuda" if device == "auto" and spark.sparkContext.getConf().get(EXECUTOR_GPUS, "0") != "0" else device


def local_gpus(spark: SparkSession, device: str) -> int | None:
    """In local mode, where Spark assigns no GPUs, how many the run will use: it then runs one task on each."""
    if not is_local(spark.sparkContext.master) or device == "cpu":
        return None
    if device == "auto" and not shutil.which("nvidia-smi"):
        return None
    import torch

    if not torch.cuda.device_count():
        logger.warning("torch can use no GPU on this machine. Check NVIDIA's driver and torch's build.")
    return 1 if ":" in device else torch.cuda.device_count() or None


def gpu_slots(spark: SparkSession, device: str) -> int | None:
    """How many tasks run on GPUs at once, as far as Spark knows now; None if the run is not known to use any."""
    if is_local(spark.sparkContext.master):
        return local_gpus(spark, device)
    if not device.startswith("cuda"):
        return None
    conf, slots = spark.sparkContext.getConf(), task_slots(spark)
    if all(map(conf.contains, (TASK_GPUS, EXECUTOR_GPUS, EXECUTOR_CORES))):
        executors = spark.sparkContext.defaultParallelism / int(conf.get(EXECUTOR_CORES, "1"))
        slots = min(slots, int(executors * float(conf.get(EXECUTOR_GPUS, "1")) / float(conf.get(TASK_GPUS, "1"))))
    return max(1, slots)


def assigned_gpu() -> str | None:
    """The address that Spark gave this task."""
    context = TaskContext.get()
    gpus = context.resources().get("gpu") if context else None
    return gpus.addresses[0] if gpus and gpus.addresses else None


def task_device(device: str) -> str:
    """`cpu` or `cuda:N`, for the setting `backbone.device`."""
    import torch

    address, present = assigned_gpu(), torch.cuda.device_count()
    if device == "cpu" or (device == "auto" and address is None and not present):
        return "cpu"
    if address is None:
        context = TaskContext.get()
        return device if ":" in device else f"cuda:{(context.partitionId() if context else 0) % max(1, present)}"
    # Spark names a GPU as the node does, while torch numbers those that this process may see.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(present)))).split(",")[:present]
    if address not in visible:
        # No InputError: the fault may be this node's alone, so the task is retried and the run stays resumable.
        raise RuntimeError(
            f"Spark gave a task the GPU {address!r}, but torch sees {present} GPUs there. Check the executors' "
            'driver and torch build and the discovery script, or set backbone.device = "cpu".'
        )
    return f"cuda:{visible.index(address)}"
