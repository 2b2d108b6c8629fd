"""Readies the stage that makes pools: its catalog, its backbone if it has one, and its requests."""

from dataclasses import asdict
from functools import partial

import pyarrow as pa

from cape_spark.arrays import Ragged
from cape_spark.backbone.checkpoint import load_tokenizer, token_ids
from cape_spark.backbone.pairing import check_pairing
from cape_spark.backbone.prompts import Template
from cape_spark.backbone.stage import ModelStage
from cape_spark.catalog.catalog import CatalogCounts, build_catalog
from cape_spark.catalog.semantic_ids import read_semantic_ids
from cape_spark.log.chunks import ChunkCounts, RequestPlan, write_chunks
from cape_spark.log.events import Events
from cape_spark.log.splits import Split
from cape_spark.runs.job import Job
from cape_spark.spark.devices import device_setting
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.paths import StorePath


def prepare_model(job: Job, items: StorePath, name: str = "catalog") -> tuple[ModelStage, CatalogCounts]:
    """Builds the catalog on this `items` table. A run that has several gives each a name."""
    settings, checkpoint, file = job.settings, job.weights, job.run.work / f"{name}.arrow"
    backbone = settings.backbone if checkpoint else None
    eligible = job.path(settings.recommend.eligible) if settings.recommend.eligible else None
    semantic_ids = job.path(backbone.semantic_ids) if backbone else None

    def build(_: int) -> CatalogCounts:
        tokenizer = load_tokenizer(checkpoint.folder()) if checkpoint else None

        def read_tokens() -> tuple[pa.Array, Ragged]:
            assert semantic_ids and tokenizer  # noqa: PT018
            named, tokens = read_semantic_ids(semantic_ids)
            return named, token_ids(tokenizer, tokens)

        catalog, counts = build_catalog(
            items, eligible, read_tokens if backbone else None, settings.checks.min_id_match
        )
        if backbone and tokenizer and catalog.trie:
            Template.fit(backbone, tokenizer, catalog.trie)  # refuses a bad prompt before any worker loads the model
        catalog.write(file)
        return counts

    counts = job.run.step(name, CatalogCounts, lambda: run_tasks(job.spark, "Building the catalog", build, [0])[0])
    job.record.counts["catalog"] = asdict(counts)
    if backbone:
        backbone = backbone.model_copy(update={"device": device_setting(job.spark, backbone.device)})
    return ModelStage(backbone, settings.recommend, checkpoint, file, job.cache), counts


def check_model(job: Job, events: Events, split: Split, stage: ModelStage) -> None:
    """Checks on the split's training events that the weights fit the semantic IDs."""
    if stage.backbone and job.settings.checks.pairing:
        check = partial(check_pairing, job.spark, events, split, stage)
        job.record.counts["next_item_wins"] = job.run.step("pairing", float | None, check)  # type: ignore[arg-type]


def make_chunks(
    job: Job, name: str, events: Events, plan: RequestPlan, size: int
) -> tuple[list[StorePath], ChunkCounts]:
    folder = job.run.work / name
    counts = job.run.step(name, ChunkCounts, partial(write_chunks, job.spark, events, plan, size, folder), [folder])
    return [folder / chunk for chunk in counts.names], counts
