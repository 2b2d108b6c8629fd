"""From users' sequences to a trained TIGER, until validation stops improving or the time is up."""

import copy
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from cape_spark.arrays import Ragged
from cape_spark.settings.model import TrainSettings
from cape_spark.training.embeddings import embed_items
from cape_spark.training.examples import Examples, split_examples
from cape_spark.training.semantic_ids import semantic_ids
from cape_spark.training.tiger import Size, Tiger

SMALL = Size(width=64, layers=1, batch=128)
LARGE = Size(width=128, layers=2, batch=512)
LARGE_FROM = 200_000
"""The examples that repay the large model, on a GPU. A CPU spends its minutes better on more steps of the small one."""

WARMUP_STEPS = 50
COOLDOWN_SHARE = 0.3
STEPS_PER_CHECK = 250
PATIENCE = 3
MIN_GAIN = 0.002


@dataclass(frozen=True)
class Training:
    examples: int
    passes: float
    """How many times training went through the examples."""
    validation_loss: float
    """The mean −ℓ of the validation targets, for the weights that were kept."""
    converged: bool
    """Whether validation stopped improving before the time was up."""


def train_tiger(
    sequences: Ragged,
    opens: np.ndarray,
    item_count: int,
    embeddings: np.ndarray | None,
    history: int,
    settings: TrainSettings,
    device: torch.device,
) -> tuple[Tiger, Training]:
    """`sequences` holds each user's item indexes in order, and `opens` marks each basket's first."""
    rng = np.random.default_rng(settings.seed)
    fitted, examples, validation = split_examples(sequences, opens, history, rng)
    codes = semantic_ids(embed_items(fitted, item_count, rng) if embeddings is None else embeddings, rng)
    size = LARGE if device.type == "cuda" and len(examples) >= LARGE_FROM else SMALL
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        model = Tiger(codes, size).to(device)
    return fit(model, examples, validation, size.batch, 60 * settings.minutes, rng)


def fit(
    model: Tiger, examples: Examples, validation: Examples, batch_size: int, seconds: float, rng: np.random.Generator
) -> tuple[Tiger, Training]:
    """Train, and return the average of recent weights that did best on validation.

    Averaging does the work of a falling learning rate wherever training stops, so the rate can stay level, and a run
    that converges before the cooldown does not depend on the clock.
    """
    optimizer = _optimizer(model)
    average = best = copy.deepcopy(model)
    best_loss, best_check, seen = np.inf, 0, 0
    start = time.monotonic()
    with _one_thread(), _progress(seconds) as progress:
        for step, batch in enumerate(_endless(examples, batch_size, rng), 1):
            elapsed = min(time.monotonic() - start, seconds)
            progress.update(elapsed - progress.n)
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * rate_factor(step, elapsed / seconds)
            optimizer.zero_grad()
            (model(batch) / batch_size).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0, foreach=True)
            optimizer.step()
            _blend(average, model, share=10 / (step + 9))
            seen += len(batch)

            out_of_time = elapsed == seconds
            if step % STEPS_PER_CHECK and not out_of_time:
                continue
            check, loss = step // STEPS_PER_CHECK, mean_loss(average, validation, batch_size)
            if loss < best_loss - MIN_GAIN:
                best_check = check
            if loss < best_loss:
                best, best_loss = copy.deepcopy(average), loss
            progress.set_postfix_str(f"{seen / len(examples):.1f} passes, validation loss {best_loss:.3f}", False)
            # Gains come more slowly as a run goes on, so patience grows with it.
            if out_of_time or check - best_check >= max(PATIENCE, check // 4):
                break
    return best, Training(len(examples), seen / len(examples), best_loss, converged=not out_of_time)


def rate_factor(step: int, budget_spent: float) -> float:
    """The learning rate's share of its peak: it rises, stays level, and falls to 0 as the budget ends."""
    return min(1.0, step / WARMUP_STEPS, (1 - budget_spent) / COOLDOWN_SHARE)


@torch.no_grad()
def mean_loss(model: Tiger, examples: Examples, batch_size: int) -> float:
    return float(sum(map(model, examples.batches(batch_size, np.random.default_rng(0))))) / len(examples)


def _optimizer(model: Tiger) -> torch.optim.Optimizer:
    """T5's lookup tables hold values near 1, and need larger steps than its matrices, which shrink with width."""
    tables = [model.t5.shared.weight]
    tables += [weight for name, weight in model.named_parameters() if "relative_attention_bias" in name]
    others = [weight for weight in model.parameters() if not any(weight is table for table in tables)]
    groups = [
        {"params": tables, "peak": 0.025, "weight_decay": 0.0},
        {"params": others, "peak": 0.2 / model.t5.config.d_model, "weight_decay": 0.3},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)


def _endless(examples: Examples, batch_size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield from examples.batches(batch_size, rng)


@torch.no_grad()
def _blend(average: Tiger, model: Tiger, share: float) -> None:
    for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
        mean.lerp_(weight, share)


def _progress(seconds: float) -> tqdm:
    line = "Training: {elapsed} ({percentage:.0f}% of train.minutes){postfix}"
    return tqdm(total=seconds, bar_format=line, mininterval=1 if sys.stderr.isatty() else 30, miniters=0)


@contextmanager
def _one_thread() -> Iterator[None]:
    """A step is hundreds of tiny operations. On a busy machine, threads wait for one another at each of them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
