"""Every setting, declared and explained once."""

from datetime import date, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

PATH = "path"
"""Marks the settings that name a file or folder, which are relative to the file that holds them."""

Location = Annotated[str, Field(min_length=1), PATH]
Share = Annotated[float, Field(ge=0, le=1)]
Moment = int | float | datetime | date
SplitName = Literal["last-two", "time", "given"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class InteractionSettings(Section):
    path: Location
    """The log: a file, a folder, a glob, or the name of a catalog table."""
    format: Literal["parquet", "delta", "table", "csv", "tsv", "jsonl", "sequences", "minionerec"] | None = None
    """By default from the path."""
    user: str = "user_id"
    """The user's column."""
    item: str = "item_id"
    """The item's column."""
    time: str = "timestamp"
    """The time's column."""


class BackboneSettings(Section):
    path: Location
    """A Hugging Face folder or hub name."""
    semantic_ids: Location
    """A JSON object from item id to code tokens, or a Parquet table with `item_id` and `tokens`."""
    prompt: str = "{history}"
    """The text that the model was trained on, with `{history}` where the items go."""
    separator: str = ""
    """The text between history items."""
    suffix: str = ""
    """The text that is scored after an item's codes."""
    softmax: Literal["vocabulary", "codebook", "legal"] = "vocabulary"
    """What each step's probabilities are normalised over."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """`auto` takes the GPU that Spark assigned, or else any GPU, or else the CPU."""
    dtype: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    """`auto` is float32 on a CPU and 16 bits on a GPU."""
    batch_size: int | None = Field(None, ge=1)
    """The most users in one pass through the model; by default from the device and the model's size."""
    plugin: str | None = Field(None, pattern=r"^[\w.]+:\w+$")
    """Your own architecture, as `module:Class`."""
    trained_on: SplitName | Literal["all"] | None = None
    """The split whose training events the model saw, or `all`. `evaluate` refuses a split that overlaps it."""
    trained_until: Moment | None = None
    """The model saw no event from this time on."""


class TableSettings(Section):
    top_n: int = Field(100, ge=1, le=100_000)
    """How many tail neighbours each row keeps."""
    window: int = Field(10, ge=1, le=1000)
    """W counts pairs of events at most this many places apart."""
    tail_share: float = Field(0.8, gt=0, le=1)
    """The share of items, the least popular, that form the tail."""
    head_neighbors: bool = False
    """Also keep each row's `top_n` head neighbours, in columns of their own."""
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
    """The weight of co-occurrence in the score."""
    tail_bonus: float = 0.0
    """What `blend` adds to a tail item's score."""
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


class EvaluateSettings(Section):
    split: SplitName | None = None
    """By default `time` for a log with times, `last-two` for `sequences` and `given` for `minionerec`."""
    validation_start: Moment | None = None
    """Where the `time` split's validation events start; by default after 80% of the events."""
    test_start: Moment | None = None
    """Where its test events start; by default after 90%."""
    methods: list[str] | Literal["all"] = ["cape"]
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


class TrainSettings(Section):
    embeddings: Location | None = None
    """A Parquet table with `item_id` and `embedding`; by default embeddings are made from the log."""
    hold_out: bool = True
    """Whether to leave out the events that `evaluate` will test on."""
    minutes: float = Field(15, gt=0)
    """The time budget."""
    seed: int = Field(0, ge=0)
    """Seeds the semantic IDs, the weights and the order of examples."""


class OutputSettings(Section):
    path: Location = "out"
    """The folder that holds the runs."""
    format: Literal["parquet", "delta"] = "parquet"
    """`delta` also keeps Delta tables at stable paths."""
    publish: bool = True
    """`false` writes the run and leaves `latest.json` alone."""
    run_id: str | None = Field(None, pattern=r"^[A-Za-z0-9][\w.+=-]{0,127}$")
    """By default from the fingerprints of input, settings and weights."""


class Settings(Section):
    interactions: InteractionSettings
    backbone: BackboneSettings | None = None
    tables: TableSettings = TableSettings()
    recommend: RecommendSettings = RecommendSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    audit: AuditSettings = AuditSettings()
    train: TrainSettings = TrainSettings()
    output: OutputSettings = OutputSettings()
    spark: dict[str, Any] = {}
