"""`cape evaluate`: holds events out, tunes on the validation split, then measures on the test split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import tomli_w
from pyspark.sql import SparkSession

from cape_spark.arrays import Ragged
from cape_spark.backbone.stage import ModelStage, unfinished
from cape_spark.errors import InputError
from cape_spark.evaluating.methods import Method, method_name, methods_for
from cape_spark.evaluating.metrics import Metric
from cape_spark.evaluating.outcomes import Variant
from cape_spark.evaluating.recipes import LIGHTGCN_EVENTS, Kind
from cape_spark.evaluating.report import EvaluationReport
from cape_spark.evaluating.results import accuracy_metrics, chosen_variants, every_variant, trials_of
from cape_spark.evaluating.tasks import SplitResult, SplitScorer
from cape_spark.evaluating.tuning import Parameters, Trial
from cape_spark.log.chunks import RequestPlan
from cape_spark.log.events import Events
from cape_spark.log.sampling import UserSample, sample_sequences, sample_users
from cape_spark.log.shards import Role
from cape_spark.log.splits import Split, choose_split, split_name
from cape_spark.ranking.tables import Tables, map_tables
from cape_spark.runs.job import Job, run_job
from cape_spark.runs.model import make_chunks, prepare_model
from cape_spark.runs.overlap import check_overlap
from cape_spark.runs.record import Run
from cape_spark.settings import Settings
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.bundles import write_bundle
from cape_spark.storage.parquet import write_part
from cape_spark.storage.paths import StorePath
from cape_spark.tables.job import count_corpus, index_items

SECTIONS = {"backbone", "tables", "recommend", "evaluate"}
METRIC_COLUMNS = pa.schema(
    zip(Metric._fields, [pa.string()] * 4 + [pa.int32()] + [pa.float64()] * 3, strict=True),
)


def evaluate(spark: SparkSession, settings: Settings) -> Run:
    """Makes `metrics`, `tuning`, `diagnosis`, `tuned.toml` and `report.html`."""
    settings.require_backbone()
    methods = methods_for(settings)
    tables = settings.tables.model_copy(
        update={"head_neighbors": any(method.reads_head for method in methods.values())}
    )
    settings = settings.model_copy(update={"tables": tables})
    return run_job(spark, settings, "evaluate", SECTIONS, partial(_evaluate, methods))


def _evaluate(methods: Mapping[str, Method], job: Job) -> None:
    settings, top_k = job.settings, job.settings.recommend.top_k
    split_name(settings, job.log.format)  # refuses an impossible split before the log is read
    with job.timed("build_tables"):
        events = job.read_events()
        split = choose_split(job.spark, events, settings, job.log.format)
        notes = check_overlap(job, events, split)
        counted = job.run.work / "counted"
        corpus = index_items(job, events, split, counted)
        count_corpus(job, corpus, counted)
    with job.timed("prepare"):
        stage = prepare_model(job, events, split, corpus.items_folder)
        sample = sample_users(job.spark, events, settings.evaluate.users, settings.evaluate.seed)
        chunks = {role: _requests(job, events, split, stage, sample, role) for role in (Role.VALIDATION, Role.TEST)}
        tables = partial(map_tables, counted, corpus.items.head_size, settings.tables.head_neighbors, job.cache)
        needs_lightgcn = any(method.pool is Kind.LIGHTGCN for method in methods.values())
        bench = _Bench(job, stage, tables, _lightgcn(job, events, split, stage) if needs_lightgcn else None, methods)

    # The weights are fixed before any test target is read.
    variants = every_variant(methods)
    validation = bench.score(Role.VALIDATION, chunks[Role.VALIDATION], variants)
    trials = trials_of(validation.outcomes, variants, top_k)
    chosen = chosen_variants(trials)
    test = bench.score(Role.TEST, chunks[Role.TEST], chosen)

    metrics = [
        *accuracy_metrics("validation", validation.outcomes, variants, chosen, top_k),
        *accuracy_metrics("test", test.outcomes, chosen, chosen, top_k),
        *test.exposure,
    ]
    assert test.diagnosis
    _write_table(job, "metrics", [row._asdict() for row in metrics], METRIC_COLUMNS)
    _write_table(job, "tuning", _tuning_rows(trials, dict(chosen)))
    _write_table(job, "diagnosis", [row._asdict() for row in test.diagnosis.findings()])

    ranker = method_name(settings.recommend)
    report = EvaluationReport(ranker, methods, trials, dict(chosen), metrics, test.diagnosis, top_k)
    notes += test.diagnosis.warnings(bool(settings.recommend.exclude_seen))
    job.write_file("report.html", report.render(_facts(job, split), notes))
    job.record.counts["verdict"] = test.diagnosis.verdict()
    job.record.summary += [f"{test.diagnosis.verdict()}. {test.diagnosis.reason()}", report.effect(), *notes]
    _write_tuned(job, ranker, methods, dict(chosen))


@dataclass(frozen=True)
class _Bench:
    """What scoring either split needs."""

    job: Job
    stage: ModelStage
    tables: Callable[[], Tables]
    lightgcn: StorePath | None
    methods: Mapping[str, Method]

    def score(self, role: Role, chunks: list[StorePath], variants: Sequence[Variant]) -> SplitResult:
        job, name = self.job, role.name.lower()
        scorer = SplitScorer(
            self.stage,
            self.tables,
            self.lightgcn,
            job.settings.evaluate.seed,
            self.methods,
            variants,
            is_test=role is Role.TEST,
            chunks=chunks,
            receipts=job.run.work / f"{name}-outcomes",
        )
        with job.timed(name):
            self.stage.run(job.spark, f"Scoring the {name} split", scorer.score, unfinished(chunks, scorer.receipts))
            (result,) = run_tasks(job.spark, "Summing up", scorer.sum_up, [name])
        seconds = {"pool_seconds": result.pool_seconds, "ranking_seconds": result.ranking_seconds}
        job.record.counts[name] |= {key: round(value, 3) for key, value in seconds.items()}
        return result


def _requests(
    job: Job, events: Events, split: Split, stage: ModelStage, sample: UserSample, role: Role
) -> list[StorePath]:
    name = role.name.lower()
    plan = RequestPlan(stage.lookup, stage.recommend, split, role, lambda user_ids, _: sample.holds(user_ids))
    about = events.counts.users if split.name == "last-two" else events.counts.events / 10
    chunks, counts = make_chunks(job, name, events, plan, stage.chunk_size(job.spark, int(about * sample.share)))
    if not counts.requests:
        raise InputError(
            f'The "{split.name}" split leaves no {name} event that has a history. Choose another evaluate.split or '
            "other cut-offs, or raise evaluate.users if it is set."
        )
    job.record.counts[name] = {"requests": counts.requests, "without_history": counts.without_history}
    return chunks


def _lightgcn(job: Job, events: Events, split: Split, stage: ModelStage) -> StorePath:
    saved, seed = job.run.work / "lightgcn.arrow", job.settings.evaluate.seed

    def train(sequences: Ragged) -> int:
        from cape_spark.ranking.lightgcn import train_lightgcn

        write_bundle(saved, train_lightgcn(sequences.owners, sequences.values, seed)._asdict())
        return len(sequences.values)

    def sample_and_train() -> int:
        sequences = sample_sequences(job.spark, events, split, stage.lookup, LIGHTGCN_EVENTS, seed)
        return run_tasks(job.spark, "Training LightGCN", train, [sequences])[0]

    job.record.counts["lightgcn_events"] = job.run.step("lightgcn", int, sample_and_train)
    return saved


def _write_table(job: Job, name: str, rows: list[dict[str, Any]], schema: pa.Schema | None = None) -> None:
    write_part(job.run.folder / name, 0, pa.Table.from_pylist(rows, schema))
    job.record.tables.append(name)


def _tuning_rows(trials: Mapping[str, Sequence[Trial]], chosen: Mapping[str, Parameters]) -> list[dict[str, Any]]:
    return [
        {
            "method": name,
            **trial.weights._asdict(),
            "hit_rate": trial.hit_rate,
            "tail_hit_rate": trial.tail_hit_rate,
            "chosen": trial.weights == chosen[name],
        }
        for name, grid in trials.items()
        for trial in grid
    ]


def _write_tuned(job: Job, ranker: str, methods: Mapping[str, Method], chosen: Mapping[str, Parameters]) -> None:
    """`tuned.toml` for the ranker that `recommend` is set to, and a file for each other one that `refresh` can run."""
    for name, method in methods.items():
        if method.settings:
            file = "tuned.toml" if name == ranker else f"tuned-{name}.toml"
            tuned = {**method.settings, **chosen[name]._asdict(), "tuned_by": job.record.run_id}
            job.write_file(file, tomli_w.dumps({"recommend": tuned}))
    choice = ", ".join(
        f"{key} = {value:g}" for key, value in chosen[ranker]._asdict().items() if value or key == "weight"
    )
    job.record.summary.append(f"Chose {choice}. To use it, add: --config {job.run.folder / 'tuned.toml'}")


def _facts(job: Job, split: Split) -> dict[str, object]:
    settings, counts = job.settings, job.record.counts
    cut_offs = f": validation from {split.validation_start}, test from {split.test_start}" * (split.name == "time")
    users = min(settings.evaluate.users or counts["users"], counts["users"])
    requests = "{requests:,}, and {without_history:,} left out for having no history"
    return {
        "Run": job.record.run_id,
        "Log": settings.interactions.path,
        "Backbone": settings.require_backbone().path,
        "Split": split.name + cut_offs,
        "Users": f"{users:,} of {counts['users']:,}",
        "Validation requests": requests.format(**counts["validation"]),
        "Test requests": requests.format(**counts["test"]),
        "Seen items": "excluded" if settings.recommend.exclude_seen else "allowed",
    }
