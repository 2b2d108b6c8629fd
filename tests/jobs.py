"""Small logs, settings and readers for the tests that run jobs."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cape_spark import load_settings
from cape_spark.tables import delivery
from tests.tiny_backbone import write_backbone

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent


def random_sequences(seed=0, users=60, items=40, longest=14):
    """Item ids in order, by user id, with a long tail and repeats."""
    random = np.random.default_rng(seed)
    return {
        user: (items * random.random(random.integers(1, longest + 1)) ** 2).astype(int).tolist()
        for user in range(users)
    }


def rows_of(sequences):
    return [
        (user, item, 1_700_000_000 + 60 * time) for user, items in sequences.items() for time, item in enumerate(items)
    ]


def write_log(path, rows, names=("user_id", "item_id", "timestamp")):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(list(map(list, zip(*rows, strict=True))), names=list(names)), path)
    return path


def overrides_for(folder, **settings):
    """`--set` values for a log at `folder / "log.parquet"`. `tables__top_n=2` stands for `tables.top_n=2`."""
    defaults = {"interactions__path": folder / "log.parquet", "output__path": folder / "out", "cache__path": folder}
    values = {
        key: json.dumps(value) if isinstance(value, list) else value for key, value in (defaults | settings).items()
    }
    return [f"{key.replace('__', '.')}={value}" for key, value in values.items()]


def settings_for(folder, **settings):
    return load_settings(overrides=overrides_for(folder, **settings))


def read(run, table, *order):
    """A run's table as a list of dicts."""
    rows = pq.read_table((run.folder / table).path, filesystem=run.folder.filesystem)
    return rows.sort_by([(name, "ascending") for name in order or rows.column_names[:1]]).to_pylist()


def lists_of(run):
    lists = {}
    for row in read(run, "recommendations", "user_id", "rank"):
        lists.setdefault(row["user_id"], []).append(row["item_id"])
    return lists


def write_shop(folder, sequences=None, family="t5"):
    """A log and a random backbone in `folder`, and the settings for `settings_for` that run CAPE on them."""
    sequences = sequences or random_sequences()
    write_log(folder / "log.parquet", rows_of(sequences))
    backbone = write_backbone(folder / "model", range(44), family)
    return {f"backbone__{key}": value for key, value in backbone.model_dump(exclude_defaults=True).items()} | {
        "recommend__exclude_seen": True,
        "recommend__beam_width": 8,
        "recommend__expansion": 4,
        "recommend__top_k": 5,
        "checks__pairing": False,
    }


def shuffle_spans(monkeypatch):
    """As many shards on a cluster's store would."""
    monkeypatch.setattr(delivery, "_mapped", delivery._shuffled)


def command(*words, overrides=()):
    """A command line for `cape` or `spark-submit`."""
    return [str(BIN / words[0]), *map(str, words[1:]), *(word for value in overrides for word in ("--set", value))]


def environment():
    """As with the virtual environment activated."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYSPARK_")}
    return inherited | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}


def run_command(*words, overrides=()):
    """The exit status and all output."""
    line = command(*words, overrides=overrides)
    done = subprocess.run(
        line, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900
    )
    return done.returncode, done.stdout


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
