"""`cape train`: semantic IDs and a TIGER backbone, from the log."""

import math
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from pyspark.sql import SparkSession

from cape_spark.arrays import Ragged
from cape_spark.catalog.items import map_item_lookup, read_items
from cape_spark.errors import InputError
from cape_spark.log.sampling import sample_sequences
from cape_spark.log.splits import Split, choose_split, split_name
from cape_spark.runs.backbones import BACKBONE, CONFIG, INDEX, store_backbone, write_config
from cape_spark.runs.job import Job, run_job
from cape_spark.runs.publish import is_model_served
from cape_spark.runs.record import Run
from cape_spark.settings import Settings
from cape_spark.settings.lists import EvaluateSettings, RecommendSettings
from cape_spark.settings.log import ItemSettings
from cape_spark.spark.devices import task_device
from cape_spark.tables.job import index_items
from cape_spark.tables.packing import Corpus
from cape_spark.training.fit import Training, train_tiger
from cape_spark.training.given_embeddings import read_embeddings

MAX_EVENTS = 10_000_000
MAX_ITEMS = 1_000_000


def train(spark: SparkSession, settings: Settings) -> Run:
    """Writes a Hugging Face folder, its index, and a `backbone.toml` that works as a second `--config`."""
    # Only these of their sections shape the model, so a change to the others does not train it again.
    split = settings.evaluate.model_dump(include={"split", "validation_start", "test_start"})
    relevant = {
        "evaluate": EvaluateSettings(**split),
        "recommend": RecommendSettings(history=settings.recommend.history),
        "items": ItemSettings(),
    }
    return run_job(spark, settings.model_copy(update=relevant), "train", {"train", *relevant}, _train)


def _train(job: Job) -> None:
    settings, record = job.settings, job.record
    with job.timed("read_log"):
        corpus = _training_corpus(job)
        item_ids, embeddings = _catalog(job, corpus)
        sequences, opens = _sequences(job, corpus)
    with job.timed("train"):
        device = torch.device(task_device("auto"))
        history = settings.recommend.history
        model, outcome = train_tiger(sequences, opens, len(item_ids), embeddings, history, settings.train, device)
    with TemporaryDirectory() as local:
        model.save(Path(local, BACKBONE), Path(local, INDEX), item_ids)
        store_backbone(Path(local), job.run.folder)
    held_out = _held_out(job, corpus)
    record.counts |= {"training": asdict(outcome), "held_out": held_out}
    write_config(job.run.folder, job.run.folder, held_out)
    record.tables.append(BACKBONE)
    record.files += [INDEX, CONFIG]
    stays_aside = not settings.output.publish or (settings.train.hold_out and is_model_served(job.output))
    config = (job.run.folder if stays_aside else job.output.root) / CONFIG
    record.summary += [
        f"{len(item_ids):,} items have a semantic ID of {model.item_tokens.shape[1]} codes.",
        _describe(outcome, device),
        _describe_split(corpus.split),
        f"To use the model, add --config {config}",
    ]


def _training_corpus(job: Job) -> Corpus:
    hold_out = job.settings.train.hold_out
    if hold_out:
        split_name(job.settings, job.log)  # refuses before the log is read
    events = job.read_events()
    split = choose_split(job.spark, events, job.settings, job.log) if hold_out else Split()
    corpus = index_items(job, events, split, job.run.work / "counted")
    if corpus.items.items > MAX_ITEMS:
        raise InputError(
            f"The log has {corpus.items.items:,} items, and `cape train` takes {MAX_ITEMS:,}. "
            "Narrow it with interactions.filter, or bring a backbone that was trained elsewhere."
        )
    return corpus


def _catalog(job: Job, corpus: Corpus) -> tuple[list[object], np.ndarray | None]:
    """The ids of the items that get a semantic ID, by index, and their embeddings if the user gave any."""
    log_ids, settings = read_items(corpus.items_folder, "item_id"), job.settings
    if not settings.train.embeddings:
        return log_ids.to_pylist(), None
    given = read_embeddings(job.path(settings.train.embeddings), log_ids, MAX_ITEMS, settings.checks.min_id_match)
    if given.missing:
        job.record.summary.append(f"{given.missing:,} items are not in train.embeddings, and are grouped together.")
    return given.item_ids, given.vectors


def _sequences(job: Job, corpus: Corpus) -> tuple[Ragged, np.ndarray]:
    lookup = partial(map_item_lookup, corpus.items_folder, corpus.cache)
    split = replace(corpus.split, refresh_hours=0)
    sequences, opens = sample_sequences(job.spark, corpus.events, split, lookup, MAX_EVENTS, job.settings.train.seed)
    job.record.counts["training_events"] = len(sequences.values)
    if len(sequences.values) < corpus.items.events:
        job.record.summary.append(
            f"The log has {corpus.items.events:,} training events, and the limit is {MAX_EVENTS:,}: the model saw a "
            f"sample of {sequences.row_count:,} users with {len(sequences.values):,} events."
        )
    return sequences, opens


def _held_out(job: Job, corpus: Corpus) -> dict[str, Any]:
    """The settings by which `evaluate` knows what the model has seen."""
    split, newest = corpus.split, corpus.events.counts.newest
    if split.name == "time":
        return {"trained_on": split.name, "trained_until": split.validation_start}
    if not job.log.has_times:
        return {"trained_on": split.name}
    until = newest + 1 if isinstance(newest, int) else math.nextafter(newest, math.inf)
    return {"trained_on": split.name, "trained_until": until}


def _describe(outcome: Training, device: torch.device) -> str:
    reason = "validation stopped improving" if outcome.converged else "train.minutes ran out; more may do better"
    return (
        f"Trained on {device} for {outcome.passes:.1f} passes over {outcome.examples:,} examples, to a validation loss "
        f"of {outcome.validation_loss:.3f}, until {reason}."
    )


def _describe_split(split: Split) -> str:
    if split.name == "all":
        return "Nothing was held out, so `cape evaluate` cannot measure this model on these events."
    return (
        f"The {split.name} split's validation and test events were held out for `cape evaluate`. "
        "For a model to serve, set train.hold_out = false."
    )
