"""Requests in batches of like length, in which equal histories share one prompt."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from cape_spark.arrays import PAD

Result = TypeVar("Result")


class Batch(NamedTuple):
    histories: np.ndarray
    """int32 [prompts, history], all distinct."""
    rows: np.ndarray
    """The requests that have these histories."""
    owners: np.ndarray
    """Each of those requests' prompt."""


def run_batches(histories: np.ndarray, rows: np.ndarray, size: int, run: Callable[[Batch], Result]) -> Iterator[Result]:
    """Run these rows, at most `size` distinct histories at a time, and half as many each time that memory runs out."""
    if not len(rows):
        return
    rows = rows[np.lexsort([*histories[rows].T, (histories[rows] == PAD).sum(axis=1)])]
    histories = histories[rows]
    firsts = np.append(True, (histories[1:] != histories[:-1]).any(axis=1))
    distinct, owners = histories[firsts], np.cumsum(firsts) - 1

    done = 0
    while done < len(distinct):
        start, end = np.searchsorted(owners, [done, done + size])
        batch = Batch(distinct[done : done + size], rows[start:end], owners[start:end] - done)
        try:
            result = run(batch)
        except torch.OutOfMemoryError as error:
            if len(batch.histories) == 1:
                # No InputError: another process may hold the memory, so the task is retried and the run is kept.
                raise MemoryError(
                    "The device has too little memory for one user. Free it, run fewer tasks on each GPU, "
                    "lower recommend.beam_width, or set a 16-bit backbone.dtype."
                ) from error
            size = len(batch.histories) // 2
        else:
            done += len(batch.histories)
            yield result
