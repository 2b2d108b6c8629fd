"""The settings that decide tables and lists, and how they are measured."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from cape_spark.settings.section import Location, Moment, Section, Share, SplitName


class TableSettings(Section):
    top_n: int = Field(100, ge=1, le=100_000)
    """How many tail neighbours each row keeps."""
    window: int = Field(10, ge=1, le=256)
    """W counts pairs of events at most this many places apart."""
    tail_share: float = Field(0.8, gt=0, le=1)
    """The share of items, the least popular, that form the tail."""
    head_neighbors: bool = False
    """Also keep each row's `top_n` head neighbours, in columns of their own."""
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
    """Whether items that the user already had are left out. Right for shops and wrong for music, so you must say."""
    history: int = Field(10, ge=1, le=1000)
    """How many of a user's last events form the history."""
    beam_width: int = Field(50, ge=1, le=4096)
    """The width of the beam search."""
    expansion: int = Field(25, ge=0, le=4096)
    """How many tail items co-occurrence adds to the pool."""
    top_k: int = Field(10, ge=1, le=4096)
    """The length of a list."""
    ranker: Literal["cape", "blend"] = "cape"
    """`cape` is the paper's; `blend` gains more and reads head neighbours too."""
    weight: float = Field(0.25, ge=0)
    """The weight of co-occurrence in the score. For `blend` the default is 2."""
    tail_bonus: float = 0.0
    """What `blend` adds to a tail item's score. For `blend` the default is 4."""
    repeat_bonus: float = 0.0
    """What `blend` adds to the score of an item in the history."""
    cooccurrence_for: Literal["tail", "all"] = "tail"
    """Which items get `cape`'s co-occurrence term."""
    lock_first: bool = True
    """Whether place 1 stays the backbone's."""
    tuned_by: str | None = None
    """The `evaluate` run that chose the weight; `tuned.toml` sets it."""
    users: Location | None = None
    """A Parquet table: only the ids in its `user_id` column get lists."""
    eligible: Location | None = None
    """A Parquet table: only the ids in its `item_id` column are recommended. Histories keep all items."""
    users_per_task: int | None = Field(None, ge=1, le=1_000_000)
    """The most users in one task, and so the most that a crash loses; by default from the users and the cluster."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_ranker(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"weight": 2.0, "tail_bonus": 4.0} | given if given.get("ranker") == "blend" else given


class EvaluateSettings(Section):
    split: SplitName | None = None
    """By default `time` for a log with times, `last-two` for `sequences` and `given` for `minionerec`."""
    validation_start: Moment | None = None
    """Where the `time` split's validation events start; by default after 80% of the events."""
    test_start: Moment | None = None
    """Where its test events start; by default after 90%."""
    methods: list[str] | Literal["all"] = Field(["cape"])
    """What to compare with the backbone."""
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
