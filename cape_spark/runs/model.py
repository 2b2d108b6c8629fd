"""Readies the model stage for the jobs that run a backbone."""

from dataclasses import asdict
from functools import partial

from cape_spark.backbone.pairing import check_pairing
from cape_spark.backbone.stage import ModelStage
from cape_spark.catalog.catalog import CatalogCounts, CatalogSources
from cape_spark.log.chunks import ChunkCounts, RequestPlan, write_chunks
from cape_spark.log.events import Events
from cape_spark.log.splits import Split
from cape_spark.runs.job import Job
from cape_spark.spark.devices import device_setting
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.paths import StorePath


def prepare_model(job: Job, events: Events, split: Split, items: StorePath) -> ModelStage:
    """Builds the catalog on this `items` table, and checks on the split's training events that the weights fit it."""
    settings, backbone, file = job.settings, job.settings.require_backbone(), job.run.work / "catalog.arrow"
    assert job.weights, "a job that runs the backbone names its section"
    eligible = job.path(settings.recommend.eligible) if settings.recommend.eligible else None
    sources = CatalogSources(
        items, job.path(backbone.semantic_ids), eligible, backbone, job.weights, settings.checks.min_id_match
    )
    counts = job.run.step(
        "catalog", CatalogCounts, lambda: run_tasks(job.spark, "Building the trie", sources.build, [file])[0]
    )
    job.record.counts["catalog"] = asdict(counts)
    backbone = backbone.model_copy(update={"device": device_setting(job.spark, backbone.device)})
    stage = ModelStage(backbone, settings.recommend, job.weights, file, job.cache)
    if settings.checks.pairing:
        check = partial(check_pairing, job.spark, events, split, stage)
        job.record.counts["next_item_wins"] = job.run.step("pairing", float | None, check)  # type: ignore[arg-type]
    return stage


def make_chunks(
    job: Job, name: str, events: Events, plan: RequestPlan, size: int
) -> tuple[list[StorePath], ChunkCounts]:
    folder = job.run.work / name
    counts = job.run.step(name, ChunkCounts, partial(write_chunks, job.spark, events, plan, size, folder), [folder])
    return [folder / chunk for chunk in counts.names], counts
