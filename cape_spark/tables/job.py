"""`cape build-tables`: the item table and the co-occurrence tables."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from cape_spark.catalog.items import ItemCounts, rank_items
from cape_spark.log.events import Events
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split, clock_of
from cape_spark.ranking.inputs import Needs
from cape_spark.ranking.tables import ITEMS, SALES, SALES_HALF_LIVES, USERS, table_names
from cape_spark.runs.job import Job, run_job
from cape_spark.runs.ranker import ranker_of
from cape_spark.runs.record import Run
from cape_spark.settings import Settings
from cape_spark.sorting import first_in_row
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.paths import StorePath
from cape_spark.tables.build import TableCounts, count_tables
from cape_spark.tables.packing import Corpus

_UNIT_SALE = 2**20  # whole numbers add up alike on any partitions


def build_tables(spark: SparkSession, settings: Settings) -> Run:
    """Counts the log into `items`, `user_cooccurrence` and `sequence_cooccurrence`, and what else the ranker needs."""
    return run_job(
        spark, with_tables_for(ranker_of(spark, settings)[0].needs, settings), "build-tables", {"tables"}, tables_stage
    )


def with_tables_for(needs: Needs, settings: Settings) -> Settings:
    wanted = dict.fromkeys(settings_for(needs), True)
    return settings.model_copy(update={"tables": settings.tables.model_copy(update=wanted)})


def settings_for(needs: Needs) -> list[str]:
    """The settings of `[tables]` that must be true."""
    return [key for key, need in (("head_neighbors", Needs.HEAD), ("timing", Needs.TIMING)) if need in needs]


def tables_stage(job: Job) -> tuple[Events, ItemCounts]:
    with job.timed("build_tables"):
        events = job.read_events()
        corpus = index_items(job, events, Split(clock=clock_of(events, job.settings, job.log)), job.run.folder)
        report_tables(job, corpus, count_corpus(job, corpus, job.run.folder))
    job.record.tables += [ITEMS, *table_names(job.settings.tables.timing)]
    return events, corpus.items


def index_items(job: Job, events: Events, split: Split, folder: StorePath, prefix: str = "") -> Corpus:
    """Writes the `items` table of the split's training events into `folder`. A run's second one needs a `prefix`."""
    settings, table, work = job.settings.tables, folder / ITEMS, job.run.work / f"{prefix}item-ranges"

    def rank() -> ItemCounts:
        weights = {USERS: _first_by_user} if settings.timing else {}
        weights |= _fading_sales(job, events, split) if settings.timing and split.clock.has_dates else {}
        return rank_items(job.spark, events, split, settings.tail_share, table, work, weights)

    items = job.run.step(f"{prefix}items", ItemCounts, rank, [table, work])
    job.record.counts |= {"items": items.items, "head_items": items.head_size}
    return Corpus(events, split, items, table, settings, job.cache)


def _first_by_user(shard: Shard, counted: np.ndarray) -> np.ndarray:
    return first_in_row(shard.by_user(shard.items, counted), len(shard.item_ids))


def _fading_sales(job: Job, events: Events, split: Split) -> dict[str, Any]:
    def newest_in(file: StorePath) -> float:
        shard = Shard.read(file)
        times = shard.times[split.events(shard, Role.TRAIN)]
        return times[times <= newest].max(initial=0).item()

    newest = job.record.measures.newest_event or events.counts.newest  # a stray date would fade all others
    if split.name != "all":
        newest = max(run_tasks(job.spark, "Finding the newest event", newest_in, events.shards))

    def weigh(half_life: float, shard: Shard, counted: np.ndarray) -> np.ndarray:
        times = shard.times[counted]
        return np.rint(_UNIT_SALE * np.exp2(split.clock.days(np.minimum(times - newest, 0)) / half_life))

    return {name: partial(weigh, half_life) for name, half_life in zip(SALES, SALES_HALF_LIVES, strict=True)}


def count_corpus(job: Job, corpus: Corpus, folder: StorePath, prefix: str = "") -> TableCounts:
    """Writes the co-occurrence tables into `folder`."""
    work = job.run.work / f"{prefix}counting"
    writes = [work, *(folder / table for table in table_names(corpus.settings.timing))]
    counts = job.run.step(
        f"{prefix}tables", TableCounts, partial(count_tables, job.spark, corpus, folder, work), writes
    )
    work.delete()
    job.record.counts |= asdict(counts)
    return counts


def report_tables(job: Job, corpus: Corpus, counts: TableCounts) -> None:
    job.record.summary.append(f"{corpus.items.items:,} items, of which {corpus.items.head_size:,} are the head.")
    for name, cut in counts.truncation.items():
        kept = cut.mass_kept / cut.mass if cut.mass else 1
        job.record.summary.append(
            f"{name}: {cut.entries:,} entries; {cut.rows_cut:,} rows cut, {kept:.1%} of the count mass kept."
        )
    if counts.bots.users:
        job.record.summary.append(
            f"Left out of the tables for having more than {corpus.settings.max_user_items:,} distinct items: "
            f"{counts.bots.users:,} users ({', '.join(counts.bots.user_ids)})."
        )
