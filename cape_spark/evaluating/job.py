"""`cape evaluate`: holds events out, fits and tunes on the validation split, then measures on the test split."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any

import pyarrow as pa
import tomli_w
from pyspark.sql import SparkSession

from cape_spark.evaluating.bench import Bench
from cape_spark.evaluating.methods import ALONE, BACKBONE, BASELINES, Method, methods_for
from cape_spark.evaluating.metrics import Metric, main_cutoff
from cape_spark.evaluating.outcomes import Variant
from cape_spark.evaluating.report import EvaluationReport
from cape_spark.evaluating.results import accuracy_metrics, choose_all, every_variant, trials_of
from cape_spark.evaluating.tuning import RULES, Trial
from cape_spark.evaluating.verdict import judge
from cape_spark.log.shards import Role
from cape_spark.log.splits import Split, choose_split, split_name
from cape_spark.ranking.rankers import make_ranker
from cape_spark.runs.job import Job, run_job
from cape_spark.runs.overlap import check_overlap
from cape_spark.runs.record import Run
from cape_spark.settings import Settings
from cape_spark.storage.parquet import write_part
from cape_spark.tables.job import with_tables_for

SECTIONS = {"backbone", "tables", "recommend", "evaluate"}
METRIC_COLUMNS = pa.schema(zip(Metric._fields, [pa.string()] * 4 + [pa.int32()] + [pa.float64()] * 3, strict=True))
_USUAL_PARAMETERS = {"weight": 0.0, "tail_bonus": 0.0, "repeat_bonus": 0.0}


def evaluate(spark: SparkSession, settings: Settings) -> Run:
    """Makes `metrics`, `tuning`, `diagnosis`, `tuned.toml` and `report.html`."""
    settings.check_for_lists()
    # What an earlier run chose decides nothing here.
    unfitted = settings.recommend.model_copy(update=dict.fromkeys(("fitted", "tuned_by", "tuned_for")))
    settings = settings.model_copy(update={"recommend": unfitted})
    methods = methods_for(settings)
    settings = with_tables_for(reduce(or_, (method.needs for method in methods.values())), settings)
    return run_job(spark, settings, "evaluate", SECTIONS, partial(_evaluate, methods))


def _evaluate(methods: dict[str, Method], job: Job) -> None:
    settings, top_k = job.settings, job.settings.recommend.top_k
    split_name(settings, job.log)  # refuses an impossible split before the log is read
    with job.timed("read_log"):
        events = job.read_events()
        split = choose_split(job.spark, events, settings, job.log)
        notes = check_overlap(job, events, split)
    bench = Bench(job, events, split, reduce(or_, (method.needs for method in methods.values())))

    # Everything is fitted and chosen before any test target is read.
    learners = {name: own for name, method in methods.items() if method.ranker and (own := method.ranker.learner())}
    recipes = [methods[name].recipe(parameters) for name, parameters in every_variant(methods)]
    tasks = bench.make_pools(Role.VALIDATION, [*recipes, *(learner.recipe for learner in learners.values())])
    fitted = bench.fit(tasks, learners)
    if unfitted := learners.keys() - fitted.keys():
        notes.append(f"The validation split has too few hits to fit {min(unfitted)}, which keeps its formula.")

    def after_fitting(out_of_fold: bool) -> dict[str, Method]:
        # What is fitted knows the backbone's first item, and when another is better.
        rankers = {name: learners[name].load(text, out_of_fold) for name, text in fitted.items()}
        rankers = {
            name: replace(ranker, settings=ranker.settings.model_copy(update={"lock_first": False}))
            for name, ranker in rankers.items()
        }
        return methods | {name: Method.of(ranker, methods[name].rule) for name, ranker in rankers.items()}

    methods = after_fitting(out_of_fold=True)
    variants = every_variant(methods)
    validation = bench.measure(tasks, methods, variants, [own for own in variants if own.method == BACKBONE])
    trials = trials_of(validation.outcomes, variants, top_k)
    best = choose_all(methods, trials)

    methods, chosen = after_fitting(out_of_fold=False), [Variant(name, own.parameters) for name, own in best.items()]
    references = [own for own in chosen if own.method in (BACKBONE, *BASELINES) or own.method.endswith(ALONE)]
    tasks = bench.make_pools(Role.TEST, [methods[name].recipe(parameters) for name, parameters in chosen])
    test = bench.measure(tasks, methods, chosen, references)

    metrics = [
        *accuracy_metrics("validation", validation.outcomes, variants, chosen, top_k),
        *accuracy_metrics("test", test.outcomes, chosen, chosen, top_k),
        *test.exposure,
    ]
    _write_table(job, "metrics", [row._asdict() for row in metrics], METRIC_COLUMNS)
    _write_table(job, "tuning", _tuning_rows(trials, best))
    ranker = make_ranker(settings.recommend).name
    files = _write_tuned(job, ranker, methods, best, fitted)
    verdict = judge(best, list(files), RULES[settings.evaluate.rule], metrics, main_cutoff(top_k))
    command = shlex.join(
        ["cape", "refresh", *settings.arguments, "--config", str(job.run.folder / files[verdict.method])]
    )
    is_alone = verdict.method.endswith(ALONE) and verdict.method not in fitted
    verdict.reasons.append(f"To serve {verdict.method}{', leave out [backbone] and run' * is_alone}: {command}")

    report = EvaluationReport(verdict, ranker, methods, trials, best, metrics, test.diagnosis, top_k)
    job.record.counts["ship"] = verdict.method if verdict.beats_baselines else None
    job.record.summary[:0] = [f"{verdict.headline}.", *verdict.reasons]
    if test.diagnosis:
        _write_table(job, "diagnosis", [row._asdict() for row in test.diagnosis.ratios()])
        notes += test.diagnosis.warnings(bool(settings.recommend.exclude_seen))
        job.record.counts["verdict"] = test.diagnosis.verdict()
        job.record.summary += [f"{test.diagnosis.verdict()}. {test.diagnosis.reason()}", report.effect()]
    job.write_file("report.html", report.render(_facts(job, split, bench), notes))
    choice = ", ".join(f"{key} = {value:g}" for key, value in best[ranker].parameters._asdict().items())
    job.record.summary += [
        *notes,
        f"For {ranker}, chose {choice}. To use it, add: --config {job.run.folder / 'tuned.toml'}",
    ]


def _write_table(job: Job, name: str, rows: list[dict[str, Any]], schema: pa.Schema | None = None) -> None:
    write_part(job.run.folder / name, 0, pa.Table.from_pylist(rows, schema))
    job.record.tables.append(name)


def _tuning_rows(trials: Mapping[str, Sequence[Trial]], best: Mapping[str, Trial]) -> list[dict[str, Any]]:
    others = dict.fromkeys(key for trial in best.values() for key in trial.parameters._fields)
    return [
        {"method": name}
        | _USUAL_PARAMETERS
        | {key: None for key in others if key not in _USUAL_PARAMETERS}
        | trial.parameters._asdict()
        | {key: getattr(trial, key) for key in Trial._fields[1:]}
        | {"chosen": trial == best[name]}
        for name, grid in trials.items()
        for trial in grid
    ]


def _write_tuned(
    job: Job, configured: str, methods: Mapping[str, Method], best: Mapping[str, Trial], fitted: Mapping[str, str]
) -> dict[str, str]:
    """A file for each method that `refresh` can run, by name, and `tuned.toml` for the one that it is set to."""
    files = {}
    for name, method in methods.items():
        if ranker := method.ranker:
            tuned = ranker.settings.model_dump(include=set(ranker.choices)) | best[name].parameters._asdict()
            if name in fitted:
                job.write_file(f"{name}.json", fitted[name])
                tuned["fitted"] = str(job.run.folder / f"{name}.json")
            tuned |= {"tuned_by": job.record.run_id} | (
                {"tuned_for": job.model_fingerprint} if ranker.has_backbone else {}
            )
            files[name] = f"tuned-{name}.toml"
            for file in [files[name], *["tuned.toml"] * (name == configured)]:
                job.write_file(file, tomli_w.dumps({"recommend": tuned}))
    return files


def _facts(job: Job, split: Split, bench: Bench) -> dict[str, object]:
    settings, users = job.settings, bench.events.counts.users
    return {
        "Run": job.record.run_id,
        "Log": settings.interactions.path,
        "Backbone": settings.backbone.path if settings.backbone else "none",
        "Split": split.describe(),
        "Users": f"{min(settings.evaluate.users or users, users):,} of {users:,}",
        **{
            f"{role.name.capitalize()} targets": f"{counts.targets:,} in {counts.requests:,} requests, and "
            f"{counts.without_history:,} left out for having no history"
            for role, counts in bench.counts.items()
        },
        "Seen items": "excluded" if settings.recommend.exclude_seen else "allowed",
    }
