"""Runs the GPU's tests, and then measures the GPU or, without one, counts and estimates."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from tests.gpu_check import workloads
from tests.gpu_check.estimates import count_batch
from tests.gpu_check.host import host_seconds
from tests.gpu_check.launches import ARCHITECTURES

HERE = Path(__file__).parent
MODELS = {
    "TIGER": (workloads.tiger, 300_000, 25_000),
    "1.5B, `codebook`": (workloads.qwen, 24_000, 4_000),
    "1.5B, `vocabulary`": (partial(workloads.qwen, softmax="vocabulary"), 12_000, 2_000),
}
"""Each with the users that are timed on a GPU, and the size of their chunks."""


def estimate(folder):
    """Gives the headline, and whether every kernel built within its means."""
    host = host_seconds(workloads.tiger(folder / "host", 25_000), folder / "host")
    print(f"\nHost time a user, measured on one core: {host * 1e6:.1f} µs\n")
    print("| | Batch | Tree rows | MB | Syncs a batch | Device µs | Host µs | Users a second |")
    print("| --- |" + " --: |" * 7)
    rates, variants = {}, {}
    for number, (name, (make, *_)) in enumerate(MODELS.items()):
        workload = make(folder / str(number), 3000)
        counts = count_batch(workload)
        rates[name] = counts.rate(host)
        variants |= counts.variants | count_batch(workload, users=1, dtype="bfloat16").variants
        cells = counts.users, counts.tree_rows, counts.megabytes, counts.ledger.syncs
        times = counts.device_seconds, host + counts.ledger.host_seconds / counts.users
        row = [*(f"{cell:,.0f}" for cell in cells), *(f"{seconds * 1e6:,.1f}" for seconds in times)]
        print(f"| {name} | {' | '.join(row)} | {rates[name]:,.0f} |", flush=True)

    builds = [(launch.name, target, launch.build(target)) for launch in variants.values() for target in ARCHITECTURES]
    misfits = [build for build in builds if not build[2].fits]
    print(
        f"\n{len(builds)} kernels built for sm_80 and sm_90. With spills or too much shared memory: {misfits or 'none'}"
    )
    return f"No GPU here. Estimated for an H100, in users a second: {listed(rates)}", not misfits


def measure(folder):
    """Gives the headline, and whether the kernels passed their check at load."""
    gpu, rates, faults = torch.cuda.get_device_name(), {}, []
    print(f"\n| {gpu}, torch {torch.__version__} | Users | Users a second | Kernels |\n| --- | --: | --: | --- |")
    for number, (name, (make, users, chunk_size)) in enumerate(MODELS.items()):
        workload = make(folder / str(number), users)
        engine = workloads.deepen(workload.engine("cuda:0"))
        maker = workloads.list_maker(workload, engine, folder / str(number), chunk_size)
        maker.make_lists(0)
        start = time.perf_counter()
        maker.stage.run_on_gpu(name, maker.make_lists, range(len(maker.chunks)))
        rates[name] = users / (time.perf_counter() - start)
        faults.append(engine.backbone.kernel_fault)
        print(f"| {name} | {users:,} | {rates[name]:,.0f} | {faults[-1] or 'Passed'} |", flush=True)
    return f"Measured on {gpu}, in users a second: {listed(rates)}", not any(faults)


def listed(rates):
    return "; ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())


def main():
    has_gpu = torch.cuda.is_available()
    tests = [HERE, *[HERE.parent / "backbone/test_contract.py"] * has_gpu]
    passed = not subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], cwd=HERE.parents[1]).returncode
    with TemporaryDirectory() as folder:
        headline, is_sound = (measure if has_gpu else estimate)(Path(folder))
    print(f"\n{'Passed' if passed and is_sound else 'FAILED'}. {headline}")
    return not (passed and is_sound)


if __name__ == "__main__":
    sys.exit(main())
