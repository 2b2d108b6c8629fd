"""The titles that a run keeps of its lists' items, as `cape show` has no Spark to read `items.path` with."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from cape_spark.log.ids import MISSING, IdLookup, as_type, flat
from cape_spark.runs.record import RECOMMENDATIONS, TITLES, Run
from cape_spark.storage.parquet import columns_of, parts_of, read_table
from cape_spark.storage.paths import StorePath

if TYPE_CHECKING:
    from cape_spark.runs.job import Job

_ITEM_COLUMNS = ("item_id", "because")


def keep_titles(job: "Job") -> None:
    """Once the lists are written, if `items.path` has a column `title`."""
    from cape_spark.spark.tasks import run_tasks

    items, folder = job.copies.get("items"), job.run.folder
    if items and "title" in columns_of(items):
        run_tasks(job.spark, "Keeping titles", lambda table: write_titles(table, folder), [items])
        job.record.files.append(TITLES)


def write_titles(items: StorePath, folder: StorePath) -> None:
    parts = parts_of(folder / RECOMMENDATIONS)
    columns = [name for name in _ITEM_COLUMNS if name in columns_of(parts[0])]
    id_type = flat(read_table(parts[0], ["item_id"], ds.scalar(False))["item_id"]).type
    rows = read_table(items, ["item_id", "title"])
    titles = rows["title"]
    if pa.types.is_nested(titles.type):
        titles = pa.array([None if title is None else str(title) for title in titles.to_pylist()], pa.large_string())
    rows = pa.table({"item_id": as_type(rows["item_id"], id_type), "title": titles}).drop_null()
    rows = rows.take(pc.index_in(rows["item_id"].unique(), rows["item_id"]))  # each item's first
    lookup, is_listed = IdLookup.of(flat(rows["item_id"])), np.zeros(len(rows), bool)
    for part in parts:
        for ids in read_table(part, columns).columns:
            places = lookup.find(ids.unique().drop_null())
            is_listed[places[places != MISSING]] = True
    with (folder / TITLES).writing() as stream:
        pq.write_table(rows.filter(is_listed), stream)


def read_titles(run: Run, lists: pa.Table) -> dict[object, str]:
    """Of the items that these rows of `recommendations` name, each on one line that a terminal can print."""
    if TITLES not in run.record.files:
        return {}
    ids = pa.concat_arrays([flat(lists[name]) for name in _ITEM_COLUMNS if name in lists.column_names])
    rows = read_table(run.folder / TITLES, where=ds.field("item_id").isin(ids)).to_pylist()
    return {row["item_id"]: _printable(str(row["title"])) for row in rows}


def _printable(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
