"""Time, memory and disk, for the benchmarks."""

import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import psutil


def best_time(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@contextmanager
def peak_use(**folders):
    """Peaks in GB of these folders' sizes and of private memory: `all`, `driver`, `jvm` and one `worker`."""
    peaks, done = Counter(), threading.Event()

    def private(process):
        info = process.memory_info()
        return (info.rss - info.shared) / 1e9

    def watch():
        while not done.wait(0.5):
            with suppress(psutil.NoSuchProcess, FileNotFoundError):
                driver, children = private(psutil.Process()), psutil.Process().children(recursive=True)
                jvm = sum(private(child) for child in children if child.name() == "java")
                workers = [private(child) for child in children if child.name() != "java"]
                now = {
                    "all": driver + jvm + sum(workers),
                    "driver": driver,
                    "jvm": jvm,
                    "worker": max(workers, default=0),
                }
                now |= {name: sum(file.stat().st_size for file in files()) / 1e9 for name, files in folders.items()}
                peaks.update(Counter(now) - peaks)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
