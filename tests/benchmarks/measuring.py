"""Time and memory, for the benchmarks."""

import threading
import time
from contextlib import contextmanager

import psutil


def best_time(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@contextmanager
def peak_memory():
    """The most resident memory, shared pages apart, of this process and its JVM and workers together, in GB."""
    peak, done = [0.0], threading.Event()

    def watch():
        while not done.wait(0.5):
            try:
                found = [process.memory_info() for process in (psutil.Process(), *psutil.Process().children(True))]
                peak[0] = max(peak[0], sum(info.rss - info.shared for info in found) / 1e9)
            except psutil.NoSuchProcess:
                continue

    threading.Thread(target=watch, daemon=True).start()
    yield peak
    done.set()
