"""The whole of CAPE against `generate`, and against its own matrix products: `python -m tests.benchmarks.backbone`.

It needs no JVM. On a CPU each core gets a process with one thread, as under Spark, and the baseline gets the same.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from cape_spark.backbone.checkpoint import load_tokenizer
from cape_spark.backbone.models.layers import Layers
from cape_spark.backbone.models.weights import Linear
from tests.backbone.reference import Reference
from tests.backbone.shop import pools
from tests.backbone.workloads import shared_workload

SMALL = {"tiger-beauty": "beauty", "qwen2-industrial": "industrial"}
LARGE = {"qwen2.5-1.5b-codebook": "codebook", "qwen2.5-1.5b-vocabulary": "vocabulary"}
QWEN_1_5B = Qwen2Config(
    vocab_size=152_225,
    hidden_size=1536,
    intermediate_size=8960,
    num_hidden_layers=28,
    num_attention_heads=12,
    num_key_value_heads=2,
    tie_word_embeddings=True,
)
OPENING_TOKENS = 69
GENERATE_BATCH_SIZES = {"cpu": (1, 2, 4, 8, 16), "cuda": (4, 16, 64, 256)}


def generate_baseline(workload, device="cpu"):
    """A function that runs `generate` with a trie, beam only, over histories in batches of a given size."""
    reference = Reference(
        workload.backbone, workload.trie, device, torch.float32 if device == "cpu" else torch.bfloat16
    )

    def generate(histories, batch_size):
        for start in range(0, len(histories), batch_size):
            reference.generate(histories[start : start + batch_size], workload.recommend.beam_width)

    return generate


def large_workload(folder, softmax):
    """Qwen2.5-1.5B's shape with random weights, on the industrial histories and trie."""
    workload = shared_workload("industrial")
    tokenizer = load_tokenizer(Path(workload.backbone.path))
    if not (folder / "config.json").exists():
        AutoModelForCausalLM.from_config(QWEN_1_5B, dtype=torch.bfloat16).save_pretrained(folder)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            (folder / name).write_bytes((Path(workload.backbone.path) / name).read_bytes())
    opening, closing = workload.backbone.prompt.split("{history}")
    opening = opening[tokenizer.encode(opening).offsets[-OPENING_TOKENS][0] :]
    changes = {"path": str(folder), "prompt": f"{opening}{{history}}{closing}", "softmax": softmax}
    return replace(workload, backbone=workload.backbone.model_copy(update=changes))


def products_of(run):
    """Each matrix product that `run` makes through `Linear`, with the shape and type of its inputs."""
    products = []

    call, feed_forward = Linear.__call__, Layers.feed_forward

    def densely(layers, hidden, weights):
        with patch.object(weights.output, "by_input", None):
            return feed_forward(layers, hidden, weights)

    def record(product, inputs):
        products.append((product, inputs.shape, product.dtype))
        return call(product, inputs)

    with patch.object(Linear, "__call__", record), patch.object(Layers, "feed_forward", densely):
        run()
    return products


@torch.inference_mode()
def replay_of(products, device):
    """A function that makes those products and nothing else."""
    largest = max(shape.numel() for _, shape, _ in products)
    noise = {dtype: torch.randn(largest, dtype=dtype, device=device) for _, _, dtype in products}
    calls = [(p, noise[dtype][: shape.numel()].view(shape)) for p, shape, dtype in products]

    def replay():
        for product, inputs in calls:
            product(inputs)

    return replay


def measure(workload, rows, device, together, baseline_seconds):
    """One process's users a second, for each thing that is timed."""
    if device == "cpu":
        torch.set_num_threads(1)

    def rate(users, run):
        together.wait()
        start = time.perf_counter()
        run()
        if device != "cpu":
            torch.cuda.synchronize(device)
        return users / (time.perf_counter() - start)

    def whole(requests):
        return workload.cape(engine, requests)

    engine = workload.engine(device)
    warm_up, requests = (workload.requests.take(part) for part in np.array_split(rows, 2))
    replay = replay_of(products_of(lambda: whole(warm_up)), device)
    replay()
    rates = {
        "CAPE": rate(len(requests), lambda: whole(requests)),
        "beam": rate(len(requests), lambda: pools(engine, requests)),
    }
    with engine.backbone.lanes.taken():
        rates["floor"] = rate(len(warm_up), replay)
    if workload.backbone.softmax == "vocabulary":
        rates["generate"] = measure_generate(workload, requests.history, device, rate, baseline_seconds)
    return rates


def measure_generate(workload, histories, device, rate, seconds):
    """The rate at each batch size that fits."""
    generate, rates = generate_baseline(workload, device), {}
    generate(histories[:1], 1)
    users = int(seconds * rate(2, lambda: generate(histories[:2], 2)))
    for size in GENERATE_BATCH_SIZES[torch.device(device).type]:
        chosen = histories[: max(users // size, 1) * size]
        try:
            rates[size] = rate(len(chosen), partial(generate, chosen, size))
        except torch.OutOfMemoryError:
            break
    return rates


def report(name, workload, options):
    workers = options.cores if options.device == "cpu" else 1
    rows = workload.distinct_rows()[: 2 * (options.users or (400 * workers if options.device == "cpu" else 10_000))]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as processes:
        shared = (options.device, manager.Barrier(workers, timeout=600), options.baseline_seconds)
        futures = [processes.submit(measure, workload, rows[part::workers], *shared) for part in range(workers)]
        results = [future.result() for future in futures]

    cape, beam, floor = (sum(result[key] for result in results) for key in ("CAPE", "beam", "floor"))
    print(f"{name}: {len(rows) // 2:,} distinct histories, {workers} × {options.device}, users a second")
    print(f"  the whole of CAPE        {cape:10,.1f}")
    print(f"  our beam alone           {beam:10,.1f}  CAPE adds {beam / cape - 1:.0%} to its time")
    if options.device == "cpu":  # a GPU's kernels make products of their own
        print(f"  dense products alone     {floor:10,.1f}  CAPE runs at {cape / floor:.0%} of this floor")
    best = None
    if sizes := results[0].get("generate"):
        best, size = max((sum(result["generate"][size] for result in results), size) for size in sizes)
        print(
            f"  generate, beam only      {best:10,.1f}  at batch size {size}; CAPE is {cape / best:.1f} times as fast"
        )
    if options.device != "cpu" and name in SMALL:
        print(f"  same top ten as fp32     {agreement_with_fp32(workload, rows[:2000], options.device):10.1%}")
    return cape, best


def agreement_with_fp32(workload, rows, device):
    requests = workload.requests.take(rows)
    engines = (workload.engine(device, dtype=dtype) for dtype in ("auto", "float32"))
    ours, exact = (workload.cape(engine, requests)[1].items for engine in engines)
    return (np.sort(ours) == np.sort(exact)).all(axis=1).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {[*SMALL, *LARGE]}; by default all that suit the device")
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    parser.add_argument("--users", type=int, help="how many histories are timed; as many others warm up")
    parser.add_argument("--baseline-seconds", type=float, default=2.0, help="for each of generate's batch sizes")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        for name in options.workloads or (SMALL if options.device == "cpu" else SMALL | LARGE):
            workload = shared_workload(SMALL[name]) if name in SMALL else large_workload(Path(folder), LARGE[name])
            report(name, workload, options)


if __name__ == "__main__":
    main()
