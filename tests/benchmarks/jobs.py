"""Every job through every interface, on a log and on one ten times larger: `python -m tests.benchmarks.jobs`.

The logs have text ids, long histories and a flatter popularity curve than the other benchmarks'. Times are wall-clock.
Those of the two commands include Spark's start, and those of the API are on a session that has already run a job.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import cape_spark
from cape_spark.spark.session import start_spark
from tests.benchmarks.logs import write_log
from tests.benchmarks.measuring import best_time, peak_use
from tests.jobs import ROOT, run_command

JOBS = ("train", "build-tables", "recommend", "refresh", "evaluate", "audit")
SETTINGS = ["recommend.exclude_seen=true", "evaluate.split=last-two", "train.minutes=0.1", "checks.pairing=false"]


def launch(words, job, files, overrides):
    status, output = run_command(*words(job), *(f"--config={file}" for file in files), overrides=overrides)
    assert status == 0, output


def call(spark, job, files, overrides):
    getattr(cape_spark, job.replace("-", "_"))(spark, cape_spark.load_settings(*files, overrides=overrides))


def write_rules(log, folder):
    """As CSV: 20 segments with half of the items each, and 20 categories."""
    events, random = pd.read_parquet(log), np.random.default_rng(0)
    users, items = (events[[name]].drop_duplicates() for name in ("user_id", "item_id"))
    tables = {
        "recommend.users": users.assign(segment=random.integers(20, size=len(users))),
        "recommend.eligible": pd.concat(items.sample(frac=0.5, random_state=n).assign(segment=n) for n in range(20)),
        "items.path": items.assign(category=random.integers(20, size=len(items)), title=items.item_id),
    }
    for setting, rows in tables.items():
        rows.to_csv(folder / f"{setting}.csv", index=False)
    return [*(f"{setting}={folder}/{setting}.csv" for setting in tables), "recommend.max_per.category=2"]


def time_jobs(interface, run, logs, folder):
    for log in logs:
        out = folder / interface / log.name
        overrides = [f"interactions.path={log}", f"output.path={out}", *SETTINGS]
        served = [*write_rules(log, folder), "recommend.reuse_nights=14", "output.run_id=first"]
        cases = [(job, job, []) for job in JOBS]
        cases += [("with rules", "refresh", served), ("and reusing", "refresh", [*served, "output.run_id=second"])]
        for name, job, more in cases:
            files = [out / "backbone.toml"] if job in ("recommend", "refresh", "evaluate") else []
            with peak_use() as peak:
                seconds = best_time(partial(run, job, files, [*overrides, *more]), 1)
            print(f"{interface:13}{log.name:>8} events  {name:13}{seconds:7.1f} s {peak['all']:5.1f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=60_000, help="of the smaller log")
    smaller = parser.parse_args().events
    with TemporaryDirectory() as name:
        folder, sizes = Path(name), (smaller, 10 * smaller)
        logs = [
            write_log(folder / str(size), size, size // 20, mean_events=100, exponent=0.7, text_ids=True, seed=7)
            for size in sizes
        ]
        time_jobs("cape", partial(launch, lambda job: ("cape", job)), logs, folder)
        script = partial(launch, lambda job: ("spark-submit", ROOT / "jobs" / f"{job.replace('-', '_')}.py"))
        time_jobs("spark-submit", script, logs, folder)
        with start_spark(cape_spark.load_settings(overrides=[f"interactions.path={logs[0]}"])) as spark:
            call(spark, "build-tables", [], [f"interactions.path={logs[0]}", f"output.path={folder}/warm-up"])
            time_jobs("python", partial(call, spark), logs, folder)


if __name__ == "__main__":
    main()
