"""The settings that decide tables and lists, and how they are measured."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, model_validator

from cape_spark.settings.section import Location, Moment, Section, Share, SplitName


class RankerEntry(NamedTuple):
    home: str
    """The class, below `cape_spark.ranking.rankers`."""
    defaults: dict[str, float]
    needs_backbone: bool


RANKERS = {
    "cape": RankerEntry("cape:Cape", {}, needs_backbone=True),
    "blend": RankerEntry("blend:Blend", {"weight": 2.0, "tail_bonus": 4.0}, needs_backbone=False),
}


class TableSettings(Section):
    top_n: int = Field(100, ge=1, le=100_000)
    """How many tail neighbours each row keeps."""
    window: int = Field(10, ge=1, le=256)
    """W counts pairs of events at most this many places apart."""
    tail_share: float = Field(0.8, gt=0, le=1)
    """The share of items, the least popular, that form the tail."""
    head_neighbors: bool = False
    """Also keep each row's `top_n` head neighbours, in columns of their own."""
    timing: bool = False
    """Also keep forward and backward counts, and recent sales. A ranker that reads them sets this itself."""
    max_user_items: int = Field(100_000, ge=1, le=1_000_000)
    """A user with more distinct items is taken for a bot and left out of both tables."""
    max_bot_share: Share = 0.05
    """The job stops if such users hold more than this share of the events."""
    events_per_task: int | None = Field(None, ge=1, le=100_000_000)
    """About how many events one task handles; by default from the log and the cluster. It changes no result."""
    path: Location | None = None
    """Where `recommend` finds its tables; by default `output.path`."""


class RecommendSettings(Section):
    exclude_seen: bool | None = None
    """Whether items that the user already had are left out. It hides every repeat purchase, so you must say."""
    history: int = Field(10, ge=1, le=1000)
    """How many of a user's last events form the history."""
    beam_width: int = Field(50, ge=1, le=4096)
    """The width of the beam search."""
    expansion: int = Field(25, ge=0, le=4096)
    """How many tail items co-occurrence adds to the pool."""
    top_k: int = Field(10, ge=1, le=4096)
    """The length of a list."""
    ranker: Literal[*RANKERS] = "cape"  # type: ignore[valid-type]
    """`cape` is the paper's. `blend` gains more, is fitted by `evaluate`, and also runs with no backbone."""
    fitted: Location | None = None
    """What `evaluate` fitted for `blend`; `tuned-blend.toml` sets it."""
    weight: float = Field(0.25, ge=0)
    """The weight of co-occurrence in the score. For `blend` the default is 2, and a fitted one does not read it."""
    tail_bonus: float = 0.0
    """What `blend` adds to a tail item's score. For an unfitted `blend` the default is 4."""
    repeat_bonus: float = 0.0
    """What `blend` adds to the score of an item in the history."""
    cooccurrence_for: Literal["tail", "all"] = "tail"
    """Which items get `cape`'s co-occurrence term."""
    lock_first: bool = True
    """Whether place 1 stays the backbone's."""
    tuned_by: str | None = None
    """The `evaluate` run that chose the weight; `tuned.toml` sets it."""
    tuned_for: str | None = None
    """The fingerprint of the backbone that it was chosen for; `tuned.toml` sets it."""
    users: Location | None = None
    """A table: only the ids in its `user_id` column get lists."""
    eligible: Location | None = None
    """A table: only the ids in its `item_id` column are recommended. Histories keep all items."""
    max_per: dict[str, Annotated[int, Field(ge=1)]] = Field({})
    """The most items in a list that may share a value, by column of `items.path`, as in `{ category = 3 }`."""
    reuse_nights: int = Field(1, ge=1, le=365)
    """The model runs only once in so many nights for a user with no new event. Above 1 it changes lists."""
    users_per_task: int | None = Field(None, ge=1, le=1_000_000)
    """The most users in one chunk, and so the most that a crash loses in a thread; by default from the cluster."""

    def __hash__(self) -> int:
        return hash(self.model_dump_json())  # a dict has none

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_ranker(cls, given: dict[str, Any]) -> dict[str, Any]:
        ranker = RANKERS.get(str(given.get("ranker")))
        return ranker.defaults | given if ranker and not given.get("fitted") else given


class EvaluateSettings(Section):
    split: SplitName | None = None
    """By default `time` for a log with times, `last-two` for `sequences` and `given` for `minionerec`."""
    validation_start: Moment | None = None
    """Where the `time` split's validation events start; by default after 80% of the events."""
    test_start: Moment | None = None
    """Where its test events start; by default after 90%."""
    refresh_hours: float = Field(24, ge=0, le=24 * 366)
    """How often lists are made, from midnight on. On a `time` split, a target gets the last list before it."""
    rule: Literal["balanced", "paper"] = "balanced"
    """How `blend` is tuned: the most tail hits that keep the head's, or that keep only the backbone's overall rate."""
    methods: list[str] | Literal["all"] = Field(["cape", "blend", "blend-alone"])
    """What to measure besides the backbone, the baselines and `recommend.ranker`."""
    users: int | None = Field(None, ge=1)
    """Evaluate a seeded sample of this many users; by default all."""
    seed: int = Field(0, ge=0)
    """Seeds the sample and the random ablations."""


class AuditSettings(Section):
    top_n: list[Annotated[int, Field(ge=1, le=100_000)]] = Field([10, 25, 50, 100, 200], min_length=1, max_length=32)
    """The values of N to measure."""
    users: int = Field(20_000, ge=1, le=200_000)
    """The size of the sample."""
    seed: int = Field(0, ge=0)
    """Seeds the sample."""
    target: Share = 0.95
    """The share of CAPE's tail gain, or without a backbone of the exact expansion, that the advised N must keep."""
    floor: Share | None = None
    """Exit with status 1 if `tables.top_n` keeps less than this share."""
