"""Nights with `recommend.reuse_nights = 14`, beside full runs on the same logs.

python -m tests.benchmarks.reuse beauty [--nights 14] [--users 1000]
python -m tests.benchmarks.reuse retail BACKBONE.toml [--nights 14]
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from cape_spark import load_settings, refresh
from cape_spark.spark.session import start_spark
from tests.jobs import read
from tests.shared_data import SHARED


def beauty_nights(nights, users):
    """From the events that the model saw. Each night, 5% of users add their next held-out event."""
    sequences = json.loads((SHARED / "data/beauty/Beauty.inter.json").read_text())
    rows = [(int(user), item, time, len(own)) for user, own in sequences.items() for time, item in enumerate(own)]
    log, random = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "length"]), np.random.default_rng(0)
    held_out = pd.Series(2, index=log.user_id.unique())
    served = random.choice(held_out.index, users, replace=False) if users else None
    for _ in range(nights + 1):
        yield log[log.timestamp < log.length - log.user_id.map(held_out)], served, None
        held_out[random.choice(held_out.index[held_out > 0], len(held_out) // 20, replace=False)] -= 1


def retail_nights(nights):
    """The log's last nights, for the users who buy in them. The next day's purchases are the targets."""
    log = pd.read_parquet(SHARED / "data/retail/events.parquet")
    days = log.timestamp.dt.floor("D")
    first = days.max() - pd.Timedelta(days=nights)
    for day in pd.date_range(first, days.max()):
        yield log[days < day], log.user_id[days >= first].unique(), log[days == day][["user_id", "item_id"]]


def compare(spark, folder, configs, nights):
    shares, hits = [], []
    for night, (log, served, targets) in enumerate(nights):
        log.to_parquet(folder / "log.parquet")
        given = {"interactions": {"path": folder / "log.parquet"}}
        given["recommend"] = {} if served is None else {"users": pd.DataFrame({"user_id": served})}

        def run(period, given=given, night=night):
            own = {"path": folder / str(period), "run_id": f"night-{night}", "keep_runs": 1}
            settings = load_settings(*configs, given, {"recommend": {"reuse_nights": period}, "output": own})
            done = refresh(spark, settings)
            return done, pd.DataFrame(read(done, "recommendations"))[["user_id", "item_id"]]

        reused, lists = run(14)
        if not night:
            continue
        full, expected = run(1)
        shares.append(len(lists.merge(expected)) / len(expected))
        found = {row["metric"]: row["value"] for row in read(reused, "diagnostics")}
        slow, fast = (own.record.seconds["recommend"] for own in (full, reused))
        print(
            f"night {night}: {found['reused_share']:.1%} reused, {shares[-1]:.2%} of items kept, "
            f"{found.get('reuse_items_kept', np.nan):.2%} by its own measure; {slow:.1f} s against {fast:.1f}: "
            f"{slow / fast:.1f} times",
            flush=True,
        )
        if targets is not None:
            targets = targets[targets.user_id.isin(expected.user_id)].drop_duplicates()
            for name, own in (("full", expected), ("reused", lists)):
                targets = targets.merge(own.assign(**{name: 1.0}), how="left").fillna({name: 0})
            hits.append(targets)
    print(f"Items kept: {np.mean(shares):.2%} on average, and {min(shares):.2%} on the worst night")
    if hits:
        users = pd.concat(hits).assign(targets=1).groupby("user_id")[["targets", "full", "reused"]].sum()
        for name, own in (("full", users.full), ("reused", users.reused), ("difference", users.reused - users.full)):
            rate = own.sum() / users.targets.sum()
            error = 1.96 * np.sqrt(((own - rate * users.targets) ** 2).sum()) / users.targets.sum()
            print(f"HR@10, {name}: {100 * rate:.2f} ± {100 * error:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", choices=["beauty", "retail"])
    parser.add_argument("configs", nargs="*")
    parser.add_argument("--nights", type=int, default=14)
    parser.add_argument("--users", type=int, help="how many of Beauty's users get lists; by default all")
    options = parser.parse_args()
    configs = [SHARED / f"conf/{options.log}.toml", *options.configs]
    nights = beauty_nights(options.nights, options.users) if options.log == "beauty" else retail_nights(options.nights)
    with TemporaryDirectory() as folder, start_spark(load_settings(*configs)) as spark:
        compare(spark, Path(folder), configs, nights)
