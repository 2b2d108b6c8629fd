"""`cape recommend`, and `cape refresh`, which builds the tables first."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import numpy as np
from pyspark.sql import SparkSession

from cape_spark.backbone.stage import ModelStage
from cape_spark.catalog.catalog import CatalogCounts
from cape_spark.errors import InputError
from cape_spark.log.chunks import RequestPlan
from cape_spark.log.events import Events
from cape_spark.log.splits import Split, clock_of
from cape_spark.ranking.exposure import Diagnostic
from cape_spark.ranking.inputs import Needs
from cape_spark.ranking.rankers.ranker import Ranker
from cape_spark.ranking.tables import ITEMS, map_tables
from cape_spark.recommending.reach import Reach, measure_reach, sample_lists
from cape_spark.recommending.report import render_refresh
from cape_spark.recommending.reuse import Reuse, plan_reuse, reuse_notes
from cape_spark.recommending.stored_pools import POOLS
from cape_spark.recommending.tasks import ListMaker, kernel_notes
from cape_spark.recommending.titles import keep_titles
from cape_spark.recommending.upkeep import check_tuning, what_is_due
from cape_spark.recommending.validity import FAULTS
from cape_spark.runs.audience import for_listed_users, user_keys
from cape_spark.runs.job import Job, run_job
from cape_spark.runs.model import check_model, make_chunks, prepare_model
from cape_spark.runs.output import Output, group_of
from cape_spark.runs.ranker import ranker_of
from cape_spark.runs.record import DIAGNOSTICS, POPULAR, RECOMMENDATIONS, Record, Run
from cape_spark.settings import Settings
from cape_spark.spark.session import path_for
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.fingerprints import fingerprint
from cape_spark.storage.parquet import parts_of
from cape_spark.storage.paths import StorePath
from cape_spark.storage.receipts import unfinished
from cape_spark.tables.job import settings_for, tables_stage, with_tables_for

SECTIONS = {"backbone", "recommend"}
_NOT_OF_THE_RECIPE = {
    "backbone": {"path", "semantic_ids", "batch_size"},
    "recommend": {"users", "eligible", "users_per_task", "reuse_nights"},
    "tables": {"path", "events_per_task"},
}


def recommend(spark: SparkSession, settings: Settings) -> Run:
    """Makes `recommendations`, `popular` and `diagnostics` from the newest tables under `tables.path`."""
    ranker, fitted, settings = _ranker(spark, settings)
    source = Output(path_for(spark, settings.tables.path or settings.output.path))
    newest = next((run for run in source.published_runs(ITEMS) if run.is_whole(group_of(run, ITEMS))), None)
    if newest is None:
        raise InputError(
            f"There are no whole tables under {source.root}. Run `cape build-tables` first, or set tables.path."
        )

    def body(job: Job) -> None:
        check_tuning(job)
        tables = source.finished_run(job.record.tables_from or "")  # a retry keeps the tables that it began with
        if tables != newest and not tables.is_whole(group_of(tables, ITEMS)):
            raise InputError(f"The tables in {tables.folder} have lost files. Run again to read the newest.")
        for key in settings_for(ranker.needs):
            if not getattr(tables.record.choices, key):
                raise InputError(f"This ranker reads what the tables lack. Build them with tables.{key} = true.")
        with job.timed("recommend"):
            recommend_stage(job, ranker, job.read_events(), tables, tables.record.measures.head_items)

    return run_job(spark, settings, "recommend", SECTIONS, body, newest, fitted)


def refresh(spark: SparkSession, settings: Settings) -> Run:
    """`build_tables` and then `recommend`, in one run that reads the log once and is published as a whole."""
    ranker, fitted, settings = _ranker(spark, settings)

    def body(job: Job) -> None:
        check_tuning(job)
        events, items = tables_stage(job)
        with job.timed("recommend"):
            recommend_stage(job, ranker, events, job.run, items.head_size)

    return run_job(spark, with_tables_for(ranker.needs, settings), "refresh", {"tables", *SECTIONS}, body, None, fitted)


def _ranker(spark: SparkSession, settings: Settings) -> tuple[Ranker, str | None, Settings]:
    """`ranker_of`, and the settings less a backbone that the ranker does not read."""
    settings.check_for_lists()
    ranker, fitted = ranker_of(spark, settings)
    return ranker, fitted, settings if ranker.has_backbone else settings.model_copy(update={"backbone": None})


def recommend_stage(job: Job, ranker: Ranker, events: Events, tables: Run, head_size: int) -> None:
    record, spark, lists = job.record, job.spark, job.run.folder / RECOMMENDATIONS
    stage, catalog = prepare_model(job, tables.folder / ITEMS)
    check_model(job, events, Split(), stage)
    receipts = job.run.work / "receipts"
    reuse = plan_reuse(job, ranker)
    plan, chunks, skipped = _request_lists(job, ranker, events, stage, catalog, reuse, [receipts, lists])

    needs = ranker.needs
    mapped = partial(map_tables, tables.folder, head_size, Needs.HEAD in needs, job.cache, Needs.TIMING in needs)
    maker = ListMaker(stage, ranker, mapped, chunks, job.run.folder, receipts, reuse)
    waiting = unfinished(chunks, receipts, lists)
    workers = Counter(stage.run(spark, "Recommending", maker.make_lists, waiting))
    if lost := unfinished(chunks, receipts, lists):
        raise OSError(f"{len(lost):,} parts of {lists} were written, and are already lost.")
    ((rows, faults),) = run_tasks(spark, "Summing up", maker.sum_up, [skipped])

    keep_titles(job)
    record.tables += [RECOMMENDATIONS, POPULAR, DIAGNOSTICS]
    record.files += [POOLS] if reuse else []
    record.counts |= {
        "chunks": len(chunks),
        "chunks_resumed": len(chunks) - len(waiting),
        "workers": [asdict(worker) | {"chunks": count} for worker, count in workers.items()],
        "faulty_lists": {fault: lists for fault, lists in zip(FAULTS, faults, strict=True) if lists},
    }
    reach = _measure(job, ranker, events, stage, catalog, plan, tables.record)
    notes = [
        *kernel_notes(workers),
        *reuse_notes(job, {row.metric: row.value for row in rows}),
        *_passed_over(reach, skipped),
        *what_is_due(job, reach, tables.record),
    ]
    _report(job, rows, ", ".join(sorted({worker.device for worker in workers})), notes)


def _request_lists(
    job: Job,
    ranker: Ranker,
    events: Events,
    stage: ModelStage,
    catalog: CatalogCounts,
    reuse: Reuse | None,
    results: list[StorePath],
) -> tuple[RequestPlan, list[StorePath], dict[str, int]]:
    """The chunks of users to serve, and how many users, items and rows were passed over for each reason."""
    past = clock_of(events, job.settings, job.log) if Needs.TIMING in ranker.needs else None
    plan = RequestPlan(stage.lookup, stage.recommend, Split(), past=past, key=user_keys if reuse else None)
    wanted, without_items = events.counts.users, 0
    if stage.recommend.users:
        plan, (wanted, without_items) = for_listed_users(job, plan, stage)
    size = stage.chunk_size(job.spark, min(wanted, events.counts.users), reuse.nights if reuse and reuse.parts else 1)
    chunks, counts = make_chunks(job, "requests", events, plan, size, results)
    if not chunks:
        raise InputError("None of the ids in recommend.users has an event in the log.")
    skipped = {
        "users_without_events": wanted - counts.requests if stage.recommend.users else counts.without_history,
        **({"users_without_items": without_items} if job.record.measures.segments else {}),
        "bad_rows": events.counts.bad_rows,
        "duplicate_rows": events.counts.duplicate_rows,
        **{key: count for key, count in asdict(catalog).items() if key not in ("items", "recommendable_items")},
    }
    return plan, chunks, skipped


def _measure(
    job: Job,
    ranker: Ranker,
    events: Events,
    stage: ModelStage,
    counts: CatalogCounts,
    plan: RequestPlan,
    tables: Record,
) -> Reach:
    """Records what the checks judge by."""
    record, recipe = job.record, ranker.recipe

    def allowed() -> np.ndarray:
        return stage.catalog().eligible if recipe.standalone else stage.catalog().recommendable

    newest, table_items = record.measures.newest_event or 0, counts.items - counts.items_without_events
    reach, sampled = measure_reach(job.spark, events, newest, stage.catalog, allowed, table_items, plan.pick)
    record.counts |= reach._asdict() | {"tables_newest_event": tables.measures.newest_event}
    if stage.recommend.eligible:
        named = reach.eligible_items + counts.unknown_eligible_items
        record.counts["eligible_known"] = reach.eligible_items / min(named, counts.items)
    ranking = job.settings.model_dump(include={"backbone", "recommend", "tables"}, exclude=_NOT_OF_THE_RECIPE)
    made_by = fingerprint([job.model_fingerprint, record.inputs.get("fitted"), ranking])
    record.sample = sample_lists(job.spark, parts_of(job.run.folder / RECOMMENDATIONS), sampled, made_by)
    return reach


def _passed_over(reach: Reach, skipped: dict[str, int]) -> Iterator[str]:
    if reach.unrecommendable_items or reach.recent_unrecommendable:
        yield (
            f"{reach.unrecommendable_items:,} of {reach.unrecommendable_items + reach.recommendable_items:,} items "
            "cannot be recommended, as they are not eligible or have no semantic ID. Items that cannot be "
            f"recommended have {reach.recent_unrecommendable:.1%} of recent events."
        )
    if users := skipped["users_without_events"]:
        yield f"{users:,} users get no list, as they have no event that counts. Serve them `popular`."
    if users := skipped.get("users_without_items", 0):
        yield f"{users:,} users get no list, as recommend.eligible has no known item in their segment."


def _report(job: Job, rows: list[Diagnostic], devices: str, notes: list[str]) -> None:
    settings, record = job.settings.recommend, job.record
    value = {row[:3]: row.value for row in rows}
    record.counts |= {key: int(value[settings.ranker, "all", key]) for key in ("lists", "popular_lists", "short_lists")}
    counted = record.measures
    before, after = (value.get((method, "tail", "list_share")) for method in ("backbone", settings.ranker))
    backbone = "" if before is None else f"{before:.1%} from the backbone, "
    record.summary += [
        f"{counted.lists:,} lists{f' made on {devices}' if devices else ''}, "
        f"of which {counted.popular_lists:,} are the popular list and {counted.short_lists:,} are short.",
        f"The tail's share of the lists: {backbone}{after:.1%} with {settings.ranker}.",
    ]
    record.summary += notes
    facts = {
        "Run": record.run_id,
        "Log": job.settings.interactions.path,
        "Backbone": job.settings.backbone.path if job.settings.backbone else "none",
    }
    job.write_file("report.html", render_refresh(settings.ranker, rows, facts, notes))
