"""A quick check that the weights and the semantic IDs belong together: nothing else would notice if they did not."""

import numpy as np
from pyspark.sql import SparkSession

from cape_spark.arrays import PAD
from cape_spark.backbone.stage import ModelStage
from cape_spark.errors import InputError
from cape_spark.log.chunks import RequestPlan
from cape_spark.log.events import Events
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.spark.tasks import task_slots

_REQUESTS, _FEWEST_REQUESTS, _RIVALS, _MOST_TASKS = 192, 50, 8, 4
_LEAST_WINS = 0.6  # chance is 0.5, and trained models reach 0.75 or more


def check_pairing(spark: SparkSession, events: Events, split: Split, stage: ModelStage) -> float | None:
    """How often a user's last training event scores above a random item, or None if too few users can tell."""
    tasks = min(task_slots(spark), _MOST_TASKS)
    settings = stage.recommend.model_copy(update={"exclude_seen": False})

    def compare(task: int) -> np.ndarray:
        shard, recommendable = Shard.read(events.shards[0]), stage.catalog().recommendable
        shard = shard._replace(counted=split.events(shard, Role.TRAIN))
        chunks, _ = RequestPlan(stage.lookup, settings, Split("last-two"), Role.TEST).chunks(shard, len(shard.user_ids))
        if (chunk := next(chunks, None)) is None:
            return np.empty(0)
        targets = chunk.targets.items
        # Any model favours an item that the prompt holds, and one popular target must not decide for all.
        usable = (targets != PAD) & recommendable[targets] & (chunk.requests.history != targets[:, None]).all(axis=1)
        distinct = np.unique(np.where(usable, targets, PAD), return_index=True)[1]
        rows = np.sort(distinct[usable[distinct]])[:_REQUESTS][task::tasks]
        rivals = np.random.default_rng(task).choice(np.flatnonzero(recommendable), (len(rows), _RIVALS))
        items = np.column_stack([targets[rows], rivals]).astype(np.int32)
        scores = stage.engine().log_probs(chunk.requests.take(rows), items)
        scores = scores[np.isfinite(scores[:, 0])]
        return (1 + np.sign(scores[:, :1] - scores[:, 1:]).mean(axis=1)) / 2

    wins = np.concatenate(stage.run(spark, "Checking the weights", compare, range(tasks)))
    if len(wins) < _FEWEST_REQUESTS:
        return None
    if wins.mean() < _LEAST_WINS:
        raise InputError(
            f"The model scores a user's real next item above a random one only {wins.mean():.0%} of the time, and "
            "chance is 50%. Check that backbone.semantic_ids and the prompt are those that it was trained with, or "
            "set checks.pairing = false."
        )
    return float(wins.mean())
