"""`cape recommend`, and `cape refresh`, which builds the tables first."""

from collections import Counter
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from cape_spark.backbone.stage import ModelStage, unfinished
from cape_spark.catalog.catalog import CatalogCounts
from cape_spark.catalog.semantic_ids import read_ids
from cape_spark.errors import InputError
from cape_spark.log.chunks import RequestPlan
from cape_spark.log.events import Events
from cape_spark.log.ids import MISSING, IdLookup
from cape_spark.log.splits import Split, clock_of
from cape_spark.ranking.exposure import Diagnostic
from cape_spark.ranking.inputs import Needs
from cape_spark.ranking.rankers.ranker import Ranker
from cape_spark.ranking.tables import ITEMS, map_tables
from cape_spark.recommending.report import render_refresh
from cape_spark.recommending.tasks import ListMaker
from cape_spark.recommending.validity import FAULTS
from cape_spark.runs.job import Job, run_job
from cape_spark.runs.model import check_model, make_chunks, prepare_model
from cape_spark.runs.output import Output
from cape_spark.runs.ranker import ranker_of
from cape_spark.runs.record import DIAGNOSTICS, POPULAR, RECOMMENDATIONS, Run
from cape_spark.settings import Settings
from cape_spark.spark.session import path_for
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.paths import StorePath
from cape_spark.tables.job import settings_for, tables_stage, with_tables_for

SECTIONS = {"backbone", "recommend"}


def recommend(spark: SparkSession, settings: Settings) -> Run:
    """Makes `recommendations`, `popular` and `diagnostics` from the newest tables under `tables.path`."""
    ranker, fitted, settings = _ranker(spark, settings)
    source = Output(path_for(spark, settings.tables.path or settings.output.path))
    newest = source.published_run(ITEMS)
    if newest is None:
        raise InputError(f"There are no tables under {source.root}. Run `cape build-tables` first, or set tables.path.")

    def body(job: Job) -> None:
        tables = source.finished_run(job.record.tables_from or "")  # a retry keeps the tables that it began with
        tables.check_whole()
        for key in settings_for(ranker.needs):
            if not tables.record.settings["tables"].get(key):
                raise InputError(f"This ranker reads what the tables lack. Build them with tables.{key} = true.")
        with job.timed("recommend"):
            recommend_stage(job, ranker, job.read_events(), tables.folder, tables.record.counts["head_items"])

    return run_job(spark, settings, "recommend", SECTIONS, body, newest, fitted)


def refresh(spark: SparkSession, settings: Settings) -> Run:
    """`build_tables` and then `recommend`, in one run that reads the log once and is published as a whole."""
    ranker, fitted, settings = _ranker(spark, settings)

    def body(job: Job) -> None:
        events, items = tables_stage(job)
        with job.timed("recommend"):
            recommend_stage(job, ranker, events, job.run.folder, items.head_size)

    return run_job(spark, with_tables_for(ranker.needs, settings), "refresh", {"tables", *SECTIONS}, body, None, fitted)


def _ranker(spark: SparkSession, settings: Settings) -> tuple[Ranker, str | None, Settings]:
    """`ranker_of`, and the settings less a backbone that the ranker does not read."""
    settings.check_for_lists()
    ranker, fitted = ranker_of(spark, settings)
    return ranker, fitted, settings if ranker.has_backbone else settings.model_copy(update={"backbone": None})


def recommend_stage(job: Job, ranker: Ranker, events: Events, tables: StorePath, head_size: int) -> None:
    record, spark = job.record, job.spark
    stage, catalog = prepare_model(job, tables / ITEMS)
    check_model(job, events, Split(), stage)
    chunks, skipped = _request_lists(job, ranker, events, stage, catalog)

    mapped = partial(map_tables, tables, head_size, Needs.HEAD in ranker.needs, job.cache, Needs.TIMING in ranker.needs)
    maker = ListMaker(stage, ranker, mapped, chunks, job.run.folder, job.run.work / "receipts")
    waiting = unfinished(chunks, maker.receipts)
    workers = Counter(stage.run(spark, "Recommending", maker.make_lists, waiting))
    ((rows, faults),) = run_tasks(spark, "Summing up", maker.sum_up, [skipped])

    record.tables += [RECOMMENDATIONS, POPULAR, DIAGNOSTICS]
    record.counts |= {
        "chunks": len(chunks),
        "chunks_resumed": len(chunks) - len(waiting),
        "workers": [asdict(worker) | {"chunks": count} for worker, count in workers.items()],
        "faulty_lists": {fault: lists for fault, lists in zip(FAULTS, faults, strict=True) if lists},
    }
    _report(job, rows, ", ".join(sorted({worker.device for worker in workers})))


def _request_lists(
    job: Job, ranker: Ranker, events: Events, stage: ModelStage, catalog: CatalogCounts
) -> tuple[list[StorePath], dict[str, int]]:
    """The chunks of users to serve, and how many users, items and rows were passed over for each reason."""
    past = clock_of(events, job.settings, job.log) if Needs.TIMING in ranker.needs else None
    plan, wanted = RequestPlan(stage.lookup, stage.recommend, Split(), past=past), events.counts.users
    if stage.recommend.users:
        plan, wanted = _for_listed_users(job, plan, job.path(stage.recommend.users))
    chunks, counts = make_chunks(
        job, "requests", events, plan, stage.chunk_size(job.spark, min(wanted, events.counts.users))
    )
    if not chunks:
        raise InputError("None of the ids in recommend.users has an event in the log.")
    return chunks, {
        "users_without_events": wanted - counts.requests if stage.recommend.users else counts.without_history,
        "bad_rows": events.counts.bad_rows,
        "duplicate_rows": events.counts.duplicate_rows,
        **{key: count for key, count in asdict(catalog).items() if key not in ("items", "recommendable_items")},
    }


def _for_listed_users(job: Job, plan: RequestPlan, table: StorePath) -> tuple[RequestPlan, int]:
    """The plan for the users in the table alone, and how many they are."""
    saved, cache = job.run.work / "users.arrow", job.cache

    def save(file: StorePath) -> int:
        lookup = IdLookup.of(read_ids(table, "user_id"))
        write_bundle(file, lookup._asdict())
        return len(lookup.ids)

    def is_listed(user_ids: pa.Array, _: np.ndarray) -> np.ndarray:
        return IdLookup(**read_bundle(cache.local(saved))).find(user_ids) != MISSING

    count = job.run.step("users", int, lambda: run_tasks(job.spark, "Reading recommend.users", save, [saved])[0])
    return replace(plan, pick=is_listed), count


def _report(job: Job, rows: list[Diagnostic], devices: str) -> None:
    settings, record = job.settings.recommend, job.record
    value = {row[:3]: row.value for row in rows}
    record.counts |= {key: int(value[settings.ranker, "all", key]) for key in ("lists", "popular_lists", "short_lists")}
    before, after = (value.get((method, "tail", "list_share")) for method in ("backbone", settings.ranker))
    backbone = "" if before is None else f"{before:.1%} from the backbone, "
    record.summary += [
        f"{record.counts['lists']:,} lists{f' made on {devices}' if devices else ''}, "
        f"of which {record.counts['popular_lists']:,} are the popular list.",
        f"The tail's share of the lists: {backbone}{after:.1%} with {settings.ranker}.",
    ]
    notes = (
        []
        if settings.tuned_by
        else [f"The weight {settings.weight:g} is untuned. `cape evaluate` chooses one for your data."]
    )
    record.summary += notes
    facts = {
        "Run": record.run_id,
        "Log": job.settings.interactions.path,
        "Backbone": job.settings.backbone.path if job.settings.backbone else "none",
    }
    job.write_file("report.html", render_refresh(settings.ranker, rows, facts, notes))
