"""The methods that `evaluate` compares. Each is a kind of pool, a ranking of it, and a grid to tune over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from itertools import product

from cape_spark.errors import InputError
from cape_spark.evaluating.recipes import Kind, Recipe
from cape_spark.evaluating.tuning import Parameters
from cape_spark.evaluation import rankings
from cape_spark.settings import Settings
from cape_spark.settings.lists import RecommendSettings

PAPER_GRID = [Parameters(weight) for weight in (0.0, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0)]
FINE_GRID = [Parameters(step / 100) for step in (*range(100), *range(100, 501, 25))]
# Each penalty is a search of its own. At 0 all groups would find the same items.
DIVERSE_GRID = [Parameters(penalty) for penalty in (0.25, 1.0, 5.0)]
# Past these bounds a tail bonus costs several hits overall for each that it wins, and the rule would still take it.
BLEND_GRID = [
    Parameters(weight, bonus)
    for weight, bonus in product((0.0, 0.5, 1.0, 1.5, 2.0, 3.0), (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0))
    if bonus <= 2 * weight
]
REPEAT_BONUSES = (0.0, 4.0, -8.0, -32.0)
_CAPE = {"ranker": "cape", "cooccurrence_for": "tail", "lock_first": True}
_UNLOCKED = ", place 1 unlocked"


@dataclass(frozen=True)
class Method:
    about: str
    pool: Kind
    ranking: rankings.Ranking
    grid: Sequence[Parameters] = tuple(PAPER_GRID)
    """In the order in which ties are broken."""
    reads_head: bool = False
    """Whether the tables need head neighbours."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """The `recommend` settings with which `refresh` makes these lists; empty for a method that is only compared."""

    def recipe(self, weights: Parameters) -> Recipe:
        return Recipe(self.pool, weights.weight if self.pool is Kind.DIVERSE else 0.0)


def methods_for(settings: Settings) -> dict[str, Method]:
    """The backbone, the ranker that `recommend` is set to, and `evaluate.methods`, by name."""
    known = all_methods(settings.recommend)
    asked = list(known) if settings.evaluate.methods in ("all", ["all"]) else settings.evaluate.methods
    for name in asked:
        if name not in known:
            nearest = get_close_matches(name, known, n=1)
            hint = f'Did you mean "{nearest[0]}"?' if nearest else f'It takes "all" or a list from: {", ".join(known)}.'
            raise InputError(f'evaluate.methods names "{name}", which is not a method. {hint}')
    wanted = {"backbone", method_name(settings.recommend), *asked}
    return {name: method for name, method in known.items() if name in wanted}


def method_name(settings: RecommendSettings) -> str:
    """The name under which the ranker with these settings is measured."""
    all_items = settings.ranker == "cape" and settings.cooccurrence_for == "all"
    return settings.ranker + "-all-items" * all_items + "-unlocked" * (not settings.lock_first)


def all_methods(settings: RecommendSettings) -> dict[str, Method]:
    untuned, width = [Parameters()], settings.beam_width + settings.expansion
    return {
        "backbone": Method("The beam, ranked by ℓ", Kind.BEAM, rankings.by_log_prob, untuned),
        "cape": _cape("tail", lock_first=True),
        "cape-fine": Method("CAPE, tuned on a finer grid", Kind.CAPE, rankings.cape, FINE_GRID, settings=_CAPE),
        "blend": _blend(settings, lock_first=True),
        "wide-beam": Method(f"A beam of {width}, ranked by ℓ", Kind.WIDE, rankings.by_log_prob, untuned),
        "diverse-beam": Method("Diverse beam search", Kind.DIVERSE, rankings.by_log_prob, DIVERSE_GRID),
        "frequency": Method("CAPE's pool, with a popularity penalty", Kind.CAPE, rankings.frequency),
        "mmr": Method("CAPE's pool, by maximal marginal relevance", Kind.CAPE, rankings.mmr),
        "p-xquad": Method("CAPE's pool, balanced like the history", Kind.CAPE, rankings.xquad),
        "ncp": Method("CAPE's pool, with log(1 + S) for all items", Kind.CAPE, rankings.ncp, reads_head=True),
        "lightgcn": Method("LightGCN's expansion, CAPE's ranking", Kind.LIGHTGCN, rankings.cape),
        "wide-beam-cape": Method(f"A beam of {width}, CAPE's ranking", Kind.WIDE, rankings.cape),
        "retrieve-only": Method("CAPE's pool, ranked by ℓ", Kind.CAPE, rankings.by_log_prob, untuned),
        "rank-only": Method("The beam alone, CAPE's ranking", Kind.BEAM, rankings.cape),
        "hottest-tail": Method("CAPE, adding the hottest tail items", Kind.HOTTEST, rankings.cape),
        "random-tail": Method("CAPE, adding random tail items", Kind.RANDOM, rankings.cape),
        "shuffled-w": Method("CAPE, with W's ids shuffled; five seeds", Kind.CAPE, rankings.cape_shuffled),
        "cape-all-items": _cape("all", lock_first=True),
        "cape-unlocked": _cape("tail", lock_first=False),
        method_name(settings): (
            _cape(settings.cooccurrence_for, settings.lock_first)
            if settings.ranker == "cape"
            else _blend(settings, settings.lock_first)
        ),
    }


def _cape(items: str, lock_first: bool) -> Method:
    return Method(
        ("CAPE, co-occurrence for all items" if items == "all" else "CAPE") + _UNLOCKED * (not lock_first),
        Kind.CAPE,
        partial(rankings.cape, items=items, lock_first=lock_first),
        reads_head=items == "all",
        settings=_CAPE | {"cooccurrence_for": items, "lock_first": lock_first},
    )


def _blend(settings: RecommendSettings, lock_first: bool) -> Method:
    # No pool holds a history item where seen items are excluded, so the other bonuses would only tie.
    bonuses = REPEAT_BONUSES[:1] if settings.exclude_seen else REPEAT_BONUSES
    return Method(
        "ℓ plus the log of a co-occurrence chance" + _UNLOCKED * (not lock_first),
        Kind.BLEND,
        partial(rankings.blend, lock_first=lock_first),
        [point._replace(repeat_bonus=bonus) for bonus in bonuses for point in BLEND_GRID],
        reads_head=True,
        settings={"ranker": "blend", "lock_first": lock_first},
    )
