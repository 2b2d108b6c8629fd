"""A quick check that the weights and the semantic IDs belong together: nothing else would notice if they did not.

Beating random items is not enough. Neighbouring ids are often bought together, and a model repeats its history's codes
whatever they stand for. So the real next item must also score higher than it does under rival indexes.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pyspark.sql import SparkSession

from cape_spark.arrays import PAD, Ragged
from cape_spark.backbone.stage import ModelStage
from cape_spark.catalog.trie import Trie, build_trie
from cape_spark.errors import InputError
from cape_spark.log.events import Events
from cape_spark.log.histories import Histories, Requests
from cape_spark.log.ids import MISSING, IdLookup, sample_draws, sort_order
from cape_spark.log.shards import Role, Shard
from cape_spark.log.splits import Split
from cape_spark.spark.tasks import task_slots

if TYPE_CHECKING:
    from cape_spark.backbone.engine import Engine

_REQUESTS, _FEWEST_REQUESTS, _RANDOM_ITEMS, _MOST_TASKS = 384, 50, 8, 4
_LEAST_WINS, _LEAST_RELABELLED_WINS = 0.6, 0.65


class Wins(NamedTuple):
    """How often a user's real next item scores above each kind of rival. Chance is 0.5."""

    random_items: float
    relabelled: float
    """Itself, once the codes are renamed at random. That is all that another model's index is to this one."""
    next_ids: float
    """Itself, once every item has the semantic ID of the next item id."""
    previous_ids: float


def check_pairing(spark: SparkSession, events: Events, split: Split, stage: ModelStage) -> Wins | None:
    """Judges by users' last training events. None if too few users can tell."""
    tasks = min(task_slots(spark), _MOST_TASKS)

    def compare(task: int) -> np.ndarray:
        shard, engine = Shard.read(events.shards[0]), stage.engine()
        shard = shard._replace(counted=split.events(shard, Role.TRAIN))
        examples = sample_examples(shard, stage.lookup(), engine.trie, stage.recommend.history)
        return count_wins(engine, stage.lookup(), examples[task::tasks], task)

    return judge(np.concatenate(stage.run(spark, "Checking the weights", compare, range(tasks))))


def sample_examples(shard: Shard, lookup: IdLookup, trie: Trie, history: int) -> np.ndarray:
    """[examples, history + 1] items, with the user's last event last. Mostly the same users from night to night."""
    found = lookup.find(shard.item_ids)
    indexes = np.where(found == MISSING, len(lookup.ids), found)
    events = shard.by_user(np.arange(len(shard.items)), shard.counted)
    users = np.flatnonzero(events.lengths)
    users = users[np.argsort(sample_draws(shard.user_ids, 0)[users])][: 20 * _REQUESTS]
    last = events.values[events.offsets[users + 1] - 1]
    histories = (
        Histories(shard, indexes, history, False).requests(users, Split().request_positions(shard, last)).history
    )
    examples = np.column_stack([histories, indexes[shard.items[last]]]).astype(np.int32)
    has_id = (examples != PAD) & (trie.semantic_id[examples] != PAD)
    # Any model favours an item that the prompt holds, and one popular target must not decide for all.
    usable = has_id[:, -1] & has_id[:, :-1].any(axis=1) & (histories != examples[:, -1:]).all(axis=1)
    examples = np.where(has_id, examples, PAD)[usable]
    return examples[np.sort(np.unique(examples[:, -1], return_index=True)[1])[:_REQUESTS]]


def count_wins(engine: "Engine", lookup: IdLookup, examples: np.ndarray, seed: int) -> np.ndarray:
    """[examples, the fields of `Wins`]"""
    if not len(examples):
        return np.empty((0, len(Wins._fields)))
    random, trie = np.random.default_rng(seed), engine.trie
    in_id_order = sort_order(lookup.ids)
    in_id_order = in_id_order[trie.semantic_id[in_id_order] != PAD]
    shown = np.hstack([examples, random.choice(in_id_order, (len(examples), _RANDOM_ITEMS))])
    items = np.unique(shown[shown != PAD])
    places = np.where(shown == PAD, PAD, np.searchsorted(items, shown)).astype(np.int32)
    histories, candidates = np.split(places, [examples.shape[1] - 1], axis=1)
    requests = Requests(histories, Ragged.from_lists([[]] * len(examples)))

    own = _for_items(engine, trie.tokens.take(items)).log_probs(requests, candidates)
    rivals = [own[:, 1:]] + [
        _for_items(engine, tokens).log_probs(requests, candidates[:, :1])
        for tokens in _rival_indexes(trie, items, in_id_order, random)
    ]
    return np.column_stack([(1 + np.sign(own[:, :1] - scores).mean(axis=1)) / 2 for scores in rivals])


def judge(wins: np.ndarray) -> Wins | None:
    if len(wins) < _FEWEST_REQUESTS:
        return None
    mean = Wins(*wins.mean(axis=0).tolist())
    shifted, way = min((mean.next_ids, "next"), (mean.previous_ids, "previous"))
    if shifted < 0.5 - len(wins) ** -0.5:  # two standard errors below chance
        fault = (
            f"The item ids seem to be off by one: {1 - shifted:.0%} of users' real next items score higher if each "
            f"item takes the semantic ID of the {way} id. Check that the log and backbone.semantic_ids count alike"
        )
    elif mean.random_items < _LEAST_WINS:
        fault = (
            f"The model scores a user's real next item above a random one only {mean.random_items:.0%} of the time, "
            "and chance is 50%. Check that backbone.semantic_ids and the prompt are those that it was trained with"
        )
    elif mean.relabelled < _LEAST_RELABELLED_WINS:
        fault = (
            f"The model prefers these semantic IDs to randomly renamed ones only {mean.relabelled:.0%} of the time, "
            "and chance is 50%. Check that backbone.semantic_ids is this model's own, and not an earlier one's"
        )
    else:
        return mean
    raise InputError(f"{fault}, or set checks.pairing = false.")


def _rival_indexes(
    trie: Trie, items: np.ndarray, in_id_order: np.ndarray, random: np.random.Generator
) -> Iterator[Ragged]:
    """These items' tokens under each rival, in the order of `Wins`."""
    tokens = trie.tokens.take(items)
    levels, renamed = np.arange(len(tokens.values)) - tokens.offsets[tokens.owners], tokens.values.copy()
    for level in range(max(1, trie.depth - 1)):  # the last code often only counts, and does so in any index
        codebook, here = trie.codebooks.row(level), levels == level
        renamed[here] = random.permutation(codebook)[np.searchsorted(codebook, renamed[here])]
    yield Ragged(tokens.offsets, renamed)
    places = np.flatnonzero(np.isin(in_id_order, items))
    places = places[np.argsort(in_id_order[places])]
    for step in (1, -1):
        yield trie.tokens.take(in_id_order.take(places + step, mode="wrap"))


def _for_items(engine: "Engine", tokens: Ragged) -> "Engine":
    """The same model on a catalog of a few items. What is legal there would mean nothing."""
    backbone = engine.backbone
    if backbone.settings.softmax == "legal":
        backbone = replace(backbone, settings=backbone.settings.model_copy(update={"softmax": "codebook"}))
    return type(engine)(backbone, build_trie(tokens, np.ones(tokens.row_count, bool)), engine.recommend)
