"""What segments and caps add to the recommend stage, in one warm session.

python -m tests.benchmarks.rules cape.toml [backbone.toml] [--segments 200] [--users N]

Each segment has a random half of the items, and each item one of 20 categories.
"""

import argparse
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from cape_spark import load_settings, refresh
from cape_spark.spark.session import start_spark
from tests.jobs import read


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--segments", type=int, default=200)
    parser.add_argument("--users", type=int, help="how many users get lists; by default all")
    options, random = parser.parse_args(), np.random.default_rng(0)

    with TemporaryDirectory() as out, start_spark(load_settings(*options.configs)) as spark:

        def run(*layers):
            return refresh(spark, load_settings(*options.configs, {"output": {"path": out, "publish": False}}, *layers))

        counted = run({"recommend": {"ranker": "blend", "top_k": 1, "beam_width": 1, "expansion": 0}})
        items = pd.DataFrame(read(counted, "items"))[["item_id"]]
        users = pd.DataFrame(read(counted, "recommendations"))[["user_id"]].sample(frac=1, random_state=0)
        users = users[: options.users]
        halves = [items.sample(frac=0.5, random_state=own).assign(segment=own) for own in range(options.segments)]
        labelled = users.assign(segment=random.integers(options.segments, size=len(users)))
        plain = {"recommend": {"users": users, "eligible": halves[0][["item_id"]]}}
        cases = {
            "one segment's items for all": [plain],
            f"{options.segments} segments": [{"recommend": {"users": labelled, "eligible": pd.concat(halves)}}],
            "one item a category": [
                plain,
                {"items": {"path": items.assign(category=random.integers(20, size=len(items)))}},
                {"recommend": {"max_per": {"category": 1}}},
            ],
        }
        seconds = []
        for name, layers in cases.items():
            record = run(*layers).record
            seconds.append(record.seconds["recommend"])
            counts = f"{record.counts['lists']:,} lists, {record.counts['short_lists']} short"
            print(f"{name}: {seconds[-1]:.1f} s, {seconds[-1] / seconds[0]:.2f} times; {counts}", flush=True)


if __name__ == "__main__":
    main()
