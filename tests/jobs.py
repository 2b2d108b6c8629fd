"""Small logs, settings and readers for the tests that run jobs."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cape_spark import load_settings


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
