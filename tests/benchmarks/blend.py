"""`refresh` with a fitted blend beside CAPE, in one warm session.

python -m tests.benchmarks.blend tuned-blend.toml cape.toml [backbone.toml] [--set SECTION.KEY=VALUE]
"""

import argparse
from functools import partial
from tempfile import TemporaryDirectory

from cape_spark import load_settings, refresh
from cape_spark.spark.session import start_spark
from tests.benchmarks.measuring import best_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tuned")
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    options = parser.parse_args()

    def seconds(spark, *configs):
        with TemporaryDirectory() as out:
            settings = load_settings(*options.configs, *configs, overrides=[*options.overrides, f"output.path={out}"])
            return best_time(partial(refresh, spark, settings), 1)

    with start_spark(load_settings(*options.configs, overrides=options.overrides)) as spark:
        _, cape, blend = seconds(spark, options.tuned), seconds(spark), seconds(spark, options.tuned)
    print(f"cape {cape:.1f} s, blend {blend:.1f} s: {blend / cape:.2f} times")


if __name__ == "__main__":
    main()
