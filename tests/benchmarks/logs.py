"""Seeded synthetic logs with a power law, at any size."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

USERS_PER_FILE = 125_000
ITEMS_PER_TOPIC = 2500


def write_log(folder, events, items, mean_events=20, exponent=0.9, text_ids=False, seed=0):
    """Users have lognormal activity and a topic; items are Zipf, within the topic for 70% of events.

    Rows are in time order within each file, so a user's events lie scattered, as in a real log.
    """
    folder = Path(folder)
    if (folder / "_SUCCESS").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    item_ids = random.permutation(items)
    topics = max(1, items // ITEMS_PER_TOPIC)
    users = events // mean_events

    def zipf(size, count):
        power = 1 - exponent
        return ((1 + random.random(count) * ((size + 1) ** power - 1)) ** (1 / power) - 1).astype(np.int64)

    for first in range(0, users, USERS_PER_FILE):
        count = min(USERS_PER_FILE, users - first)
        lengths = np.maximum(1, np.rint(random.lognormal(np.log(mean_events) - 0.5, 1, count))).astype(np.int64)
        user = random.permutation(np.repeat(np.arange(count), lengths))
        in_topic = zipf(items // topics, len(user)) * topics + random.integers(topics, size=count)[user]
        item = np.where(random.random(len(user)) < 0.7, in_topic, zipf(items, len(user)))
        columns = {"user_id": pa.array(first + user), "item_id": pa.array(item_ids[np.minimum(item, items - 1)])}
        if text_ids:
            columns = {
                name: pc.binary_join_element_wise(name[:4], ids.cast("string"), "-") for name, ids in columns.items()
            }
        times = 1_700_000_000 + np.sort(random.integers(30_000_000, size=len(user)))
        pq.write_table(pa.table({**columns, "timestamp": times}), folder / f"part-{first // USERS_PER_FILE:04}.parquet")
    (folder / "_SUCCESS").touch()
    return folder
