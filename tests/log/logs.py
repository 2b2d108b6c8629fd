"""A small log, and what was read of one."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq

from cape_spark.log.shards import Shard

CLOCK = datetime(2024, 3, 20, 12, tzinfo=UTC)
HEADER = "user_id,item_id,timestamp\n"
CLEAN = HEADER + "ann,007,30\nann,7,10\nbob,é,20\n"
SEQUENCES = {"ann": ["7", "007"], "bob": ["é"]}


def by_user(events, field="items", mask="counted"):
    found = {}
    for shard in map(Shard.read, events.shards):
        rows = shard.by_user(getattr(shard, field), getattr(shard, mask))
        for number, user in enumerate(shard.user_ids.to_pylist()):
            row = rows.row(number)
            found[user] = shard.item_ids.take(row).to_pylist() if field == "items" else row.tolist()
    return found


def write_files(folder, files):
    """Text, bytes or Arrow tables, by their paths in `folder`."""
    for name, content in files.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pa.Table):
            pq.write_table(content, file)
        else:
            file.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
