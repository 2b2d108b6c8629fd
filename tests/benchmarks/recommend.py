"""The recommend stage through Spark, beside the engine alone and `generate`: `python -m tests.benchmarks.recommend`."""

import argparse
import os
import time
from tempfile import TemporaryDirectory

from cape_spark.runs.output import Output
from cape_spark.storage.paths import open_path
from tests.backbone.workloads import shared_workload
from tests.benchmarks.backbone import SMALL, report
from tests.jobs import run_command
from tests.shared_data import SHARED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="tiger-beauty", choices=SMALL)
    name = parser.parse_args().workload
    options = argparse.Namespace(device="cpu", cores=os.cpu_count(), users=None, baseline_seconds=2)
    engine, generate = report(name, shared_workload(SMALL[name]), options)
    with TemporaryDirectory() as out:
        for job in ("refresh", "recommend"):
            start = time.perf_counter()
            status, output = run_command(
                "cape", job, "--config", SHARED / f"conf/{SMALL[name]}.toml", overrides=[f"output.path={out}"]
            )
            assert status == 0, output
            whole, record = time.perf_counter() - start, Output(open_path(out)).published_run("recommendations").record
            rate = record.counts["lists"] / record.seconds["recommend"]
            print(f"cape {job}: {record.counts['lists']:,} users in {whole:.1f} s; by stage, {record.seconds}")
            ratios = f"{rate / engine:.0%} of the engine, {rate / generate:.1f} times generate"
            print(f"  the recommend stage      {rate:10,.1f}  {ratios}")


if __name__ == "__main__":
    main()
