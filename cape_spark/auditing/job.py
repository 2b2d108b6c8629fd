"""`cape audit`: what truncation costs, for several N and both policies."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from cape_spark.auditing.advice import GOALS, advise, curve
from cape_spark.auditing.cuts import EXACT, PLAIN, TAIL_FIRST, Cut
from cape_spark.auditing.losses import EXPANSION_RECALL, GAIN_KEPT, estimate
from cape_spark.auditing.report import render_audit
from cape_spark.auditing.sizes import ENTRY_BYTES, ROW_BYTES, Finding, measure_sizes, sample_rows
from cape_spark.auditing.tasks import Auditor, share_of
from cape_spark.backbone.stage import ModelStage
from cape_spark.catalog.items import map_item_lookup
from cape_spark.errors import CheckError, InputError
from cape_spark.log.chunks import RequestPlan
from cape_spark.log.ids import sample_draws
from cape_spark.log.sampling import sample_users
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split, choose_split
from cape_spark.ranking.tables import map_tables, table_names
from cape_spark.runs.job import Job, run_job
from cape_spark.runs.model import check_model, make_chunks, prepare_model
from cape_spark.runs.overlap import check_overlap
from cape_spark.runs.record import Run
from cape_spark.settings import Settings
from cape_spark.settings.lists import RecommendSettings
from cape_spark.spark.tasks import run_tasks, task_slots
from cape_spark.storage.parquet import write_part
from cape_spark.storage.paths import StorePath
from cape_spark.tables.build import TableCounts, count_tables
from cape_spark.tables.job import index_items
from cape_spark.tables.packing import Corpus

_TAIL_BUDGET = 0.75  # of the sample; the head's requests serve only the overall hit rate
_MOST_REQUESTS = 400_000
_COLUMNS = pa.schema(zip(Finding._fields, ["string", "int32", "string", *["float64"] * 3, "bool"], strict=True))


def audit(spark: SparkSession, settings: Settings) -> Run:
    """Makes `audit` and `report.html`. Raises `CheckError` if `tables.top_n` keeps less than `audit.floor`."""
    sections = {"tables", "recommend", "audit"} | ({"backbone", "evaluate"} if settings.backbone else set())
    run = run_job(spark, settings, "audit", sections, _audit)
    floor, kept = settings.audit.floor, run.record.measures.kept_now
    if floor is not None and kept is not None and kept < floor:
        raise CheckError(f"tables.top_n = {settings.tables.top_n} keeps {kept:.1%}, which is below audit.floor.")
    return run


def _audit(job: Job) -> None:
    settings, record = job.settings, job.record
    with job.timed("audit"):
        events = job.read_events()
        split = choose_split(job.spark, events, settings, job.log) if settings.backbone else Split()
        notes = check_overlap(job, events, split)
        corpus = index_items(job, events, split.counted_for(Role.TEST), job.run.work / "counted")
        stage = prepare_model(job, corpus.items_folder)[0] if settings.backbone else None
        if stage:
            check_model(job, events, split, stage)
        findings = _measure(job, corpus, split, stage)

    metric, users = GAIN_KEPT if stage else EXPANSION_RECALL, events.counts.users
    sampled = min(settings.audit.users, users)
    advice = advise(findings, metric, settings.audit.target, sampled, users)
    now = next((row.value for row in curve(findings, TAIL_FIRST, metric) if row.top_n == settings.tables.top_n), None)
    if stage and settings.recommend.ranker != "cape":
        notes.append("The audit measures the cape ranker, at its default weight.")
    write_part(job.run.folder / "audit", 0, pa.Table.from_pylist([row._asdict() for row in findings], _COLUMNS))
    facts = {
        "Run": record.run_id,
        "Log": settings.interactions.path,
        "Split": split.describe(),
        "Users": f"{sampled:,} of {users:,}",
    }
    job.write_file("report.html", render_audit(findings, metric, settings.audit.target, advice, facts, notes))
    record.tables.append("audit")
    record.counts |= {"advised_top_n": advice.top_n, "kept_now": now}
    record.summary += [f"{advice.verdict}. {advice.reason}", *notes]
    if now is not None:
        record.summary.append(f"tables.top_n is now {settings.tables.top_n}, which keeps {now:.1%} of {GOALS[metric]}.")


def _measure(job: Job, corpus: Corpus, split: Split, stage: ModelStage | None) -> list[Finding]:
    spark, settings, items, work = job.spark, job.settings, corpus.items, job.run.work
    sizes = sorted({*settings.audit.top_n, *([] if settings.audit.floor is None else [settings.tables.top_n])})
    cuts = [Cut(policy, top_n) for policy in (TAIL_FIRST, PLAIN) for top_n in sizes]
    chunks, shares = _sample_requests(job, corpus, split, stage)
    auditor, numbers = Auditor(corpus, stage, _as_cape(settings.recommend), chunks, work / "audit"), range(len(chunks))
    run = stage.run if stage else run_tasks
    if stage:
        job.run.step("beams", int, lambda: len(stage.run(spark, "Searching", auditor.search, numbers)))

    sample = sample_rows(items.items, items.head_size, items.events, settings.audit.seed)
    rows = np.unique(np.concatenate([sample.rows, *map(auditor.history_items, numbers)]))
    widest = replace(
        corpus,
        settings=corpus.settings.model_copy(update={"top_n": sizes[-1], "head_neighbors": True, "timing": False}),
    )
    count = partial(count_tables, spark, widest, work / "counted", work / "counting", rows)
    job.run.step(
        "tables", TableCounts, count, [work / "counting", *(work / "counted" / table for table in table_names(False))]
    )
    tables = partial(map_tables, work / "counted", items.head_size, True, job.cache)
    exact_entries = job.run.step("exact", list[float], partial(auditor.count_exactly, spark, rows, sample))

    (findings,) = run_tasks(spark, "Sizing tables", lambda _: list(measure_sizes(tables(), sample, cuts)), [0])
    for name, entries in zip(("user", "sequence"), exact_entries, strict=True):
        figures = {"entries": entries, "bytes": ENTRY_BYTES * entries + ROW_BYTES * items.items}
        findings += [
            Finding(EXACT, None, f"{name}_{key}", value, estimated=sample.is_partial) for key, value in figures.items()
        ]
    parts = run(spark, "Comparing cuts", partial(auditor.measure, tables, cuts, shares), numbers)
    moments = {key: np.sum([part[key] for part in parts], axis=0) for key in parts[0]}
    # Without a backbone the question is about these very users. Hits are a sample of what users will do.
    return [*findings, *estimate(moments, 0 if stage else shares[1])]


def _as_cape(settings: RecommendSettings) -> RecommendSettings:
    weight = settings.weight if settings.ranker == "cape" else RecommendSettings().weight
    return settings.model_copy(update={"ranker": "cape", "weight": weight, "cooccurrence_for": "tail"})


def _sample_requests(
    job: Job, corpus: Corpus, split: Split, stage: ModelStage | None
) -> tuple[list[StorePath], tuple[float, float]]:
    """The chunks, and the shares that were sampled of the head's targets and of the others."""
    audit, head_size = job.settings.audit, corpus.items.head_size
    share = sample_users(job.spark, corpus.events, audit.users, audit.seed).share
    if stage:
        plan = RequestPlan(stage.lookup, stage.recommend, split, Role.TEST)
        shares, expected = _favouring_the_tail(job, corpus, split, stage, share)
        size = stage.chunk_size(job.spark, expected)
    else:
        plan = RequestPlan(partial(map_item_lookup, corpus.items_folder, job.cache), job.settings.recommend, Split())
        shares, size = (share, share), max(1000, audit.users // (2 * task_slots(job.spark)))

    def pick(user_ids: pa.Array, targets: np.ndarray) -> np.ndarray:
        return sample_draws(user_ids, audit.seed) < share_of(targets, head_size, shares)

    chunks, counts = make_chunks(job, "requests", corpus.events, replace(plan, pick=pick), size)
    if not chunks:
        raise InputError(
            "The sample holds no request with a history. Raise audit.users, or choose another evaluate.split."
        )
    job.record.counts["requests"] = counts.requests
    return chunks, shares


def _favouring_the_tail(
    job: Job, corpus: Corpus, split: Split, stage: ModelStage, share: float
) -> tuple[tuple[float, float], int]:
    """Shares of the head's and the tail's targets that together make `share` of all, and how many that is."""

    def count_targets(file: StorePath) -> tuple[int, int]:
        shard = Shard.read(file)
        targets = stage.lookup().find(shard.item_ids)[shard.items[split.events(shard, Role.TEST)]]
        return int(share_of(targets, corpus.items.head_size, (1, 0)).sum()), len(targets)

    head, total = np.sum(run_tasks(job.spark, "Counting targets", count_targets, corpus.events.shards), axis=0).tolist()
    budget = min(share * total, _MOST_REQUESTS)
    from_tail = min(total - head, max(_TAIL_BUDGET * budget, budget - head))
    return ((budget - from_tail) / max(1, head), from_tail / max(1, total - head) or 1), int(budget)
