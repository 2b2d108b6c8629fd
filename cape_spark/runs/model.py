"""Readies the stage that makes pools: its catalog, its backbone if it has one, and its requests."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pyarrow as pa

from cape_spark.arrays import Ragged
from cape_spark.backbone.checkpoint import load_tokenizer, token_ids
from cape_spark.backbone.pairing import Wins, check_pairing
from cape_spark.backbone.prompts import Template
from cape_spark.backbone.stage import ModelStage
from cape_spark.catalog.catalog import CatalogCounts, build_catalog
from cape_spark.catalog.labels import SEGMENT, read_attributes
from cape_spark.catalog.semantic_ids import read_semantic_ids
from cape_spark.log.chunks import Chunk, ChunkCounts, RequestPlan, write_chunks
from cape_spark.log.events import Events
from cape_spark.log.splits import Split
from cape_spark.runs.job import Job
from cape_spark.runs.limits import most_requests, pool_width
from cape_spark.spark.devices import device_setting
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.parquet import columns_of
from cape_spark.storage.paths import StorePath
from cape_spark.storage.receipts import unfinished


def prepare_model(job: Job, items: StorePath, name: str = "catalog") -> tuple[ModelStage, CatalogCounts]:
    """Builds the catalog on this `items` table. A run that has several gives each a name."""
    settings, checkpoint, file = job.settings, job.weights, job.run.work / f"{name}.arrow"
    backbone = settings.backbone if checkpoint else None
    eligible, semantic_ids = job.copies.get("eligible"), job.copies.get("semantic_ids")
    attributes, has_segments = job.copies.get("items"), _has_segments(job)

    def build(_: int) -> tuple[CatalogCounts, int, int]:
        tokenizer = load_tokenizer(checkpoint.folder()) if checkpoint else None

        def read_tokens() -> tuple[pa.Array, Ragged]:
            assert semantic_ids and tokenizer  # noqa: PT018
            named, tokens = read_semantic_ids(semantic_ids)
            return named, token_ids(tokenizer, tokens)

        match = settings.checks.min_id_match
        catalog, counts = build_catalog(items, eligible, read_tokens if backbone else None, match, has_segments)
        if attributes and (capped := sorted(settings.recommend.max_per)):
            catalog = catalog._replace(attributes=read_attributes(attributes, capped, catalog.lookup, match))
        if backbone and tokenizer and catalog.trie:
            Template.fit(backbone, tokenizer, catalog.trie)  # refuses a bad prompt before any worker loads the model
        catalog.write(file)
        segments = len(catalog.segments.segment_names) if catalog.segments else 0
        return counts, pool_width(settings.recommend, catalog.trie), segments

    counts, width, segments = job.run.step(
        name,
        tuple[CatalogCounts, int, int],
        lambda: run_tasks(job.spark, "Building the catalog", build, [0])[0],
        [file],
    )
    job.record.counts |= {"catalog": asdict(counts), "pool_width": width, "segments": segments}
    if backbone:
        backbone = backbone.model_copy(update={"device": device_setting(job.spark, backbone.device)})
    return ModelStage(backbone, settings.recommend, checkpoint, file, job.cache), counts


def _has_segments(job: Job) -> bool:
    of_users, of_items = (key in job.copies and SEGMENT in columns_of(job.copies[key]) for key in ("users", "eligible"))
    note = "recommend.eligible has segments and recommend.users has none, so every user gets the items of all."
    if of_items and not of_users and note not in job.record.summary:
        job.record.summary.append(note)
    return of_users and of_items


def check_model(job: Job, events: Events, split: Split, stage: ModelStage) -> None:
    """Checks on the split's training events that the weights fit the semantic IDs."""
    if stage.backbone and job.settings.checks.pairing:
        check = partial(check_pairing, job.spark, events, split, stage)
        wins: Wins | None = job.run.step("pairing", Wins | None, check)  # type: ignore[arg-type]
        job.record.counts |= {"next_item_wins": wins and wins.random_items, "pairing": wins and wins._asdict()}


def make_chunks(
    job: Job, name: str, events: Events, plan: RequestPlan, size: int, results: Sequence[StorePath] = ()
) -> tuple[list[StorePath], ChunkCounts]:
    """`results` are the folders of the chunks' receipts and parts, which new chunks make void."""
    folder, size = job.run.work / name, min(size, most_requests(job.record.measures.pool_width))
    counts, cut_at = job.run.step(
        name,
        tuple[ChunkCounts, int],
        lambda: (write_chunks(job.spark, events, plan, size, folder), size),
        [folder, *results],
    )
    if results and plan.role is None and plan.settings.users_per_task and size < cut_at:
        counts = replace(counts, names=_cut_smaller(job, folder, counts.names, size, *results))
        job.run.save_step(name, tuple[ChunkCounts, int], (counts, size), [folder])
    return [folder / chunk for chunk in counts.names], counts


def _cut_smaller(job: Job, folder: StorePath, names: list[str], size: int, *results: StorePath) -> list[str]:
    """For a retry with a lower `users_per_task`. Finished chunks stay as they are, and keep their numbers."""

    def cut(name: str) -> list[str]:
        chunk, pieces = Chunk.read(folder / name), []
        for rows in np.array_split(np.arange(len(chunk.requests)), -(-len(chunk.requests) // size)):
            pieces.append(f"{name}-{rows[0]}-{rows[-1]}")
            chunk.take(rows).write(folder / pieces[-1])
        return pieces

    names, waiting = list(names), unfinished([folder / name for name in names], *results)
    for number in waiting:  # a receipt would vouch for the first piece
        (results[0] / str(number)).delete()
    found = run_tasks(job.spark, "Cutting chunks", cut, [names[number] for number in waiting])
    for number, (first, *others) in zip(waiting, found, strict=True):
        names[number] = first
        names += others
    return names
