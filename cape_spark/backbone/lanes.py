"""How threads share a device, and how arrays get there and back."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue

import numpy as np
import torch
from torch import Tensor

GPU_LANES = 2
"""While one batch waits for the host, the other keeps the GPU busy."""

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
KEEPING = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: 2**31 - 1}
USUAL = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26}
"""Where glibc's own thresholds settle in any process that frees large arrays."""
KEPT_SECONDS = 1.0


class Lanes:
    """A thread holds a lane while it has a batch on the device. On a GPU, each lane is a CUDA stream."""

    def __init__(self, device: torch.device, count: int) -> None:
        self.device, self.count = device, count
        self._free: SimpleQueue[int] = SimpleQueue()
        self._thread = threading.local()
        for number in range(count):
            self._free.put(number)

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Waits for a lane, unless this thread has one."""
        if getattr(self._thread, "has_lane", False):
            yield
            return
        number, self._thread.has_lane = self._free.get(), True
        try:
            with _on_stream(self.device, number) if self.device.type == "cuda" else KEPT_MEMORY:
                yield
        finally:
            self._thread.has_lane = False
            self._free.put(number)


@contextmanager
def _on_stream(device: torch.device, number: int) -> Iterator[None]:
    stream = _stream(device, number)
    with torch.cuda.device(device):  # Triton launches on the thread's current device
        stream.wait_stream(torch.cuda.current_stream())  # which loaded the weights
        with torch.cuda.stream(stream):
            yield


@cache
def _stream(device: torch.device, _number: int) -> torch.cuda.Stream:
    """Always the same ones, since torch keeps freed memory for the stream that used it."""
    return torch.cuda.Stream(device)


class KeptMemory:
    """glibc returns each large tensor to the kernel, and faulting the next one in costs more than computing it.

    So it keeps freed memory during a search, and a moment longer in case the worker's next task is one too.
    """

    def __init__(self) -> None:
        self.release: threading.Timer | None = None

    def __enter__(self) -> None:
        if self.release:
            self.release.cancel()
            self.release.join()
        _tune_malloc(KEEPING)

    def __exit__(self, *_: object) -> None:
        release = threading.Timer(KEPT_SECONDS, _tune_malloc, [USUAL])
        release.daemon = True
        release.start()
        self.release = release


KEPT_MEMORY = KeptMemory()


def _tune_malloc(options: dict[int, int]) -> None:
    is_tuned = any(name.startswith(("GLIBC_TUNABLES", "MALLOC_MMAP", "MALLOC_TRIM")) for name in os.environ)
    if not is_tuned and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option in options.items():
            libc.mallopt(*option)
        if options is USUAL:
            libc.malloc_trim(0)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """A batch's array. A GPU's copy is queued from pinned memory, and not waited for."""
    tensor = torch.from_numpy(np.require(array, requirements="W"))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def to_host(tensor: Tensor) -> np.ndarray:
    if tensor.is_cpu:
        return tensor.numpy()
    pinned = tensor.to("cpu", non_blocking=True)
    wait_for(tensor.device)
    return pinned.numpy()


def wait_for(device: torch.device) -> None:
    """Until this thread's lane has done all that was queued on it."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
