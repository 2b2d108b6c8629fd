"""Whom a run serves: the users in `recommend.users`, and each one's segment."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cape_spark.backbone.stage import ModelStage
from cape_spark.catalog.labels import SEGMENT, Segments, read_segments
from cape_spark.errors import InputError
from cape_spark.log.chunks import RequestPlan
from cape_spark.log.ids import MISSING, IdLookup, flat, hash_as_text
from cape_spark.runs.job import Job
from cape_spark.spark.tasks import run_tasks
from cape_spark.storage.bundles import read_bundle, write_bundle
from cape_spark.storage.cache import Cache
from cape_spark.storage.parquet import read_table
from cape_spark.storage.paths import StorePath

_SEED, _USER_BITS = 2**43, np.uint64(40)


class AudienceCounts(NamedTuple):
    users: int
    users_without_items: int
    """Their segment has none, so they are not among `users`."""


def user_keys(user_ids: pa.Array) -> np.ndarray:
    """uint64 that stay the same from night to night. The highest bits are left for the segment."""
    return hash_as_text(user_ids, _SEED) >> np.uint64(64) - _USER_BITS


def for_listed_users(
    job: Job, plan: RequestPlan, stage: ModelStage, name: str = "users"
) -> tuple[RequestPlan, AudienceCounts]:
    """The plan for the users in `recommend.users` alone. A run that has several catalogs gives each a name."""
    audience, table = _Audience(job.run.work / f"{name}.arrow", job.cache), job.copies["users"]

    def save(_: int) -> AudienceCounts:
        return audience.save(table, stage.catalog().segments)

    counts = job.run.step(
        name, AudienceCounts, lambda: run_tasks(job.spark, "Reading recommend.users", save, [0])[0], [audience.file]
    )
    picked = plan.pick

    def pick(user_ids: pa.Array, items: np.ndarray) -> np.ndarray:
        return (audience.segments(user_ids) != MISSING) & (picked(user_ids, items) if picked else True)

    if not job.record.measures.segments:
        return replace(plan, pick=pick), counts
    # A batch of the search has one segment, so a segment's users belong together.
    return replace(plan, pick=pick, segments=audience.segments, key=audience.keys), counts


@dataclass(frozen=True)
class _Audience:
    file: StorePath
    cache: Cache

    def save(self, table: StorePath, segments: Segments | None) -> AudienceCounts:
        rows = read_table(table, ["user_id", *[SEGMENT] * bool(segments)])
        users = flat(rows["user_id"]).dictionary_encode()
        own, known = np.zeros(len(users.dictionary), np.int32), pa.array([""], pa.large_string())
        if segments:
            (names, numbers), known = read_segments(rows[SEGMENT], "recommend.users"), segments.segment_names
            places, found = users.indices.to_numpy(), IdLookup.of(known).find(names)[numbers]
            own[places] = found
            if len(clashes := places[own[places] != found]):
                raise InputError(f"recommend.users puts the user {users.dictionary[clashes[0]]} in several segments.")
            if (own == MISSING).all():
                raise InputError(
                    f"No segment of recommend.users has an item. It has segments like "
                    f"{names[:3].to_pylist()}, and recommend.eligible like {known[:3].to_pylist()}."
                )
        arrays = {"segments": np.append(own, np.int32(MISSING)), "segment_hashes": hash_as_text(known, _SEED)}
        write_bundle(self.file, IdLookup.of(users.dictionary)._asdict() | arrays)
        return AudienceCounts(int((own != MISSING).sum()), int((own == MISSING).sum()))

    def segments(self, user_ids: pa.Array) -> np.ndarray:
        """`MISSING` for a user who gets no list."""
        saved = read_bundle(self.cache.local(self.file))
        return saved["segments"][IdLookup(*map(saved.get, IdLookup._fields)).find(user_ids)]  # type: ignore[arg-type]

    def keys(self, user_ids: pa.Array) -> np.ndarray:
        hashes = read_bundle(self.cache.local(self.file))["segment_hashes"]
        return hashes[self.segments(user_ids)] << _USER_BITS | user_keys(user_ids)
