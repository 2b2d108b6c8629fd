"""`cape build-tables`: the item table and both co-occurrence tables."""

from dataclasses import asdict
from functools import partial

from pyspark.sql import SparkSession

from cape_spark.catalog.items import ItemCounts, rank_items
from cape_spark.log.events import Events
from cape_spark.log.splits import Split
from cape_spark.ranking.rankers import needs_head_neighbors
from cape_spark.ranking.tables import ITEMS
from cape_spark.runs.job import Job, run_job
from cape_spark.runs.record import Run
from cape_spark.settings import Settings
from cape_spark.storage.paths import StorePath
from cape_spark.tables.build import TABLES, TableCounts, count_tables
from cape_spark.tables.packing import Corpus


def build_tables(spark: SparkSession, settings: Settings) -> Run:
    """Counts the log into `items`, `user_cooccurrence` and `sequence_cooccurrence`."""
    return run_job(spark, with_needed_neighbors(settings), "build-tables", {"tables"}, tables_stage)


def with_needed_neighbors(settings: Settings) -> Settings:
    """The settings, with head neighbours kept if the ranker reads them."""
    if not needs_head_neighbors(settings.recommend):
        return settings
    return settings.model_copy(update={"tables": settings.tables.model_copy(update={"head_neighbors": True})})


def tables_stage(job: Job) -> Events:
    with job.timed("build_tables"):
        events = job.read_events()
        count_corpus(job, index_items(job, events, Split(), job.run.folder), job.run.folder)
    job.record.tables += [ITEMS, *TABLES]
    return events


def index_items(job: Job, events: Events, split: Split, folder: StorePath) -> Corpus:
    """Writes the `items` table of the split's training events into `folder`."""
    settings, table, work = job.settings.tables, folder / ITEMS, job.run.work / "item-ranges"
    items = job.run.step(
        "items",
        ItemCounts,
        partial(rank_items, job.spark, events, split, settings.tail_share, table, work),
        [table, work],
    )
    job.record.counts |= {"items": items.items, "head_items": items.head_size}
    return Corpus(events, split, items, table, settings, job.cache)


def count_corpus(job: Job, corpus: Corpus, folder: StorePath) -> None:
    """Writes both co-occurrence tables into `folder`."""
    work = job.run.work / "counting"
    writes = [work, *(folder / table for table in TABLES)]
    counts = job.run.step("tables", TableCounts, partial(count_tables, job.spark, corpus, folder, work), writes)
    work.delete()
    job.record.counts |= asdict(counts)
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
