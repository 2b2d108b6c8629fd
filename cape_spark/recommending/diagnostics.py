"""What can be said of lists without targets: the rows of the `diagnostics` table."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cape_spark.arrays import PAD, shared_count
from cape_spark.ranking.exposure import Diagnostic, exposure_of, exposure_rows, share
from cape_spark.ranking.lists import Lists, backbone_items
from cape_spark.ranking.pool import Origin, Pool

_AGAINST_THE_BACKBONE = ("lists_changed", "first_places_changed", "places_changed", "new_items")


class Totals(NamedTuple):
    lists: int
    popular_lists: int
    short_lists: int
    changed_lists: int
    changed_first_places: int
    changed_places: int
    new_items: int
    beam_items: int
    beam_tail_items: int
    added_items: int
    added_items_listed: int


class Summary(NamedTuple):
    """Some users' lists in brief."""

    totals: np.ndarray
    """int64: the fields of `Totals`."""
    backbone_exposure: np.ndarray
    """int64 [2, listed items]: indexes, and how many of the backbone's lists hold each."""
    ranker_exposure: np.ndarray


def summarize(pool: Pool, lists: Lists, head_size: int) -> Summary:
    before, after = backbone_items(pool, lists.items.shape[1]), lists.items
    changed = before != after
    in_beam = (pool.items != PAD) & (pool.origin == Origin.BEAM.value)
    totals = Totals(
        lists=len(after),
        popular_lists=_count(pool.is_fallback),
        short_lists=_count(after[:, -1] == PAD),
        changed_lists=_count(changed.any(axis=1)),
        changed_first_places=_count(changed[:, 0]),
        changed_places=_count(changed),
        new_items=_count(after != PAD) - int(shared_count(before, after).sum()),
        beam_items=_count(in_beam),
        beam_tail_items=_count(in_beam & (pool.items >= head_size)),
        added_items=_count((pool.items != PAD) & (pool.origin == Origin.COOCCURRENCE.value)),
        added_items_listed=_count(lists.origin == Origin.COOCCURRENCE.value),
    )
    return Summary(np.array(totals, np.int64), exposure_of(before), exposure_of(after))


def diagnostics(
    summaries: Iterable[Summary], method: str, head_size: int, recommendable: np.ndarray, has_backbone: bool = True
) -> list[Diagnostic]:
    """The rows for the backbone and the ranker named `method`. It holds one summary at a time."""
    sums = np.zeros(len(Totals._fields), np.int64)
    backbone, ranker = np.zeros((2, len(recommendable)), np.int64)
    for summary in summaries:
        sums += summary.totals
        backbone[summary.backbone_exposure[0]] += summary.backbone_exposure[1]
        ranker[summary.ranker_exposure[0]] += summary.ranker_exposure[1]
    totals = Totals(*sums.tolist())
    rows = [
        ("backbone", "tail", "beam_share", share(totals.beam_tail_items, totals.beam_items)),
        *exposure_rows("backbone", backbone, head_size, recommendable),
        *exposure_rows(method, ranker, head_size, recommendable),
        (method, "all", "lists", totals.lists),
        (method, "all", "popular_lists", totals.popular_lists),
        (method, "all", "short_lists", totals.short_lists),
        (method, "all", "lists_changed", share(totals.changed_lists, totals.lists)),
        (method, "all", "first_places_changed", share(totals.changed_first_places, totals.lists)),
        (method, "all", "places_changed", share(totals.changed_places, totals.lists)),
        (method, "all", "new_items", share(totals.new_items, totals.lists)),
        (method, "tail", "items_added", share(totals.added_items, totals.lists)),
        (method, "tail", "added_items_listed", share(totals.added_items_listed, totals.lists)),
    ]
    if not has_backbone:
        rows = [row for row in rows if row[0] != "backbone" and row[2] not in _AGAINST_THE_BACKBONE]
    return [Diagnostic(name, segment, metric, float(value)) for name, segment, metric, value in rows]


def _count(marks: np.ndarray) -> int:
    return int(np.count_nonzero(marks))
