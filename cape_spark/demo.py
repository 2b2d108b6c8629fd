"""`cape demo`: make a log, train a backbone on it, refresh, and show what CAPE changed."""

import logging
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cape_spark.arrays import offsets_of
from cape_spark.errors import InputError
from cape_spark.recommending.job import refresh
from cape_spark.recommending.show import describe_list
from cape_spark.runs.backbones import CONFIG
from cape_spark.runs.output import Output
from cape_spark.runs.record import DIAGNOSTICS, RECOMMENDATIONS, Run
from cape_spark.settings.loading import load_settings
from cape_spark.spark.session import start_spark
from cape_spark.storage.parquet import read_table
from cape_spark.storage.paths import open_path
from cape_spark.training.job import train

USERS, ITEMS_PER_TOPIC, ITEMS_PER_KIT = 3000, 200, 4
TOPICS = ("baking", "camping", "chess", "cycling", "fishing", "garden", "guitar", "knitting", "pottery", "running")
SETTINGS = """\
# Made by `cape demo`.
[interactions]
path = "events.parquet"

[recommend]
exclude_seen = true

[evaluate]
split = "last-two"

[train]
minutes = 0.4

[output]
path = "out"
"""

logger = logging.getLogger(__name__)


def demo(folder: Path) -> None:
    config, backbone = _write_inputs(folder), folder / "out" / CONFIG
    settings = load_settings(config)
    with start_spark(settings) as spark:
        train(spark, settings)
        run = refresh(spark, load_settings(config, backbone))
    output = Output(open_path(settings.output.path))
    print("\nThree lists, chosen to show items that the backbone's beam had missed:")
    for user in _users_to_show(run):
        print(f"\n{describe_list(output, str(user), run.record.run_id)}")
    print(f"\n{_tail_shares(run)}\nThe report is {run.folder / 'report.html'}")
    evaluate = ["cape", "evaluate", "--config", str(config), "--config", str(backbone)]
    print(f"To measure hit rates: {shlex.join(evaluate)}")


def synthetic_log(users: int, seed: int = 0) -> pa.Table:
    """A shop whose customers keep mostly to one topic. Within a topic, popularity follows a power law.

    Items come in kits, popular and obscure ones mixed, and a purchase is often followed by another from its kit. That
    is the kind of link that counting finds and a model tends to miss.
    """
    rng = np.random.default_rng(seed)
    lengths = 4 + rng.geometric(0.18, users)
    user = np.repeat(np.arange(users), lengths)
    step = np.arange(len(user)) - offsets_of(lengths)[user]
    strays = rng.random(len(user)) < 0.15
    topic = np.where(strays, rng.integers(len(TOPICS), size=len(user)), rng.integers(len(TOPICS), size=users)[user])
    popularity = 1 / np.arange(2, ITEMS_PER_TOPIC + 2) ** 1.2
    rank = rng.choice(ITEMS_PER_TOPIC, len(user), p=popularity / popularity.sum())

    follows = (step > 0) & (rng.random(len(user)) < 0.25)
    leader = np.maximum.accumulate(np.where(follows, 0, np.arange(len(user))))
    kits = ITEMS_PER_TOPIC // ITEMS_PER_KIT
    kit_mate = (rank[leader] + kits * rng.integers(1, ITEMS_PER_KIT, len(user))) % ITEMS_PER_TOPIC
    names = np.array([[f"{name}-{rank + 1}" for rank in range(ITEMS_PER_TOPIC)] for name in TOPICS])
    items = names[topic[leader], np.where(follows, kit_mate, rank)]
    times = np.datetime64("2025-01-01", "s") + (rng.integers(300, size=users)[user] + step) * 86_400
    return pa.table({"user_id": user, "item_id": items, "timestamp": times})


def _write_inputs(folder: Path) -> Path:
    """The settings file. An earlier demo's inputs stay as they are, so its runs are reused."""
    config = folder / "cape.toml"
    if config.is_file() and config.read_bytes().startswith(SETTINGS.partition("\n")[0].encode()):
        return config
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds files that are not a demo's. Name a new folder: `cape demo FOLDER`.")
    log = synthetic_log(USERS)
    with (open_path(folder) / "events.parquet").writing() as stream:
        pq.write_table(log, stream)
    config.write_text(SETTINGS)
    logger.info("Made a log of %s events in %s", f"{len(log):,}", folder)
    return config


def _users_to_show(run: Run) -> np.ndarray:
    rows = read_table(run.folder / RECOMMENDATIONS, ["user_id", "source"])
    added = np.bincount(rows["user_id"].to_numpy(), rows["source"].to_numpy() == "cooccurrence")
    return np.argsort(added == 0, kind="stable")[:3]


def _tail_shares(run: Run) -> str:
    rows = read_table(run.folder / DIAGNOSTICS).to_pylist()
    value = {(row["method"], row["segment"], row["metric"]): row["value"] for row in rows}
    before, after = (value[method, "tail", "list_share"] for method in ("backbone", "cape"))
    return f"The tail's share of the lists: {before:.1%} from the backbone alone, {after:.1%} with CAPE."
