"""Every setting, declared and explained once."""

import re
from datetime import date, datetime
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from cape_spark.errors import InputError


def _without_secrets(location: str) -> str:
    if re.match(r"\w+://([^/@]*:[^@]*@|.*\?.*=)", location):
        raise ValueError("a URI may hold no password or query, since logs would show it; put credentials under [spark]")
    return location


Location = Annotated[str, Field(min_length=1), AfterValidator(_without_secrets)]
"""A URI, or a path that is relative to the file that holds it."""
LogFormat = Literal["parquet", "delta", "table", "csv", "tsv", "jsonl", "sequences", "minionerec"]
ColumnName = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Moment = int | float | datetime | date
SplitName = Literal["last-two", "time", "given"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, hide_input_in_errors=True
    )


class InteractionSettings(Section):
    path: Location
    """The log: a file, a folder, a glob, or the name of a catalog table."""
    format: LogFormat | None = None
    """By default from the path."""
    user: ColumnName = "user_id"
    """The user's column."""
    item: ColumnName = "item_id"
    """The item's column."""
    time: ColumnName = "timestamp"
    """The time's column."""
    sequence: ColumnName | None = None
    """A column, such as a visit's id, across whose values W does not count."""
    time_format: str | None = None
    """A Spark datetime pattern such as `dd/MM/yyyy HH:mm`, for times that are ambiguous or unusual."""
    time_zone: str = "UTC"
    """The zone of times that name none."""
    filter: str | None = None
    """A SQL condition that picks the events that count. It can use `event_time`, the time as a timestamp."""
    seen_filter: str | None = None
    """A SQL condition that picks the events that count as seen; by default the same as `filter`."""
    separator: str | None = Field(None, min_length=1, max_length=1)
    """The character between a CSV file's fields; by default taken from its first lines."""
    columns: list[str] | None = None
    """The names of the columns of a CSV file that has no header."""
    options: dict[str, str | bool | int] = {}
    """Passed to Spark's reader."""
    max_bad_share: float = Field(0.0, ge=0, lt=1)
    """The share of rows that may lack a user, an item or a readable time. They are left out and counted."""

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in available_timezones():
            raise ValueError("expected a name such as Europe/Paris")
        return zone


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


class CheckSettings(Section):
    min_id_match: Share = 0.5
    """The share of the log's items, or of the semantic-ID file's if it has fewer, that both must know."""
    pairing: bool = True
    """Whether to test first, on a sample, that the model scores real next items clearly above random ones."""
    min_user_share: Share = 0.5
    """A run is not published if it has fewer users than this share of the published run's."""
    max_popular_rise: Share = 0.1
    """Nor if the share of users who get the popular list has risen by more than this."""
    max_age_hours: float | None = Field(None, gt=0)
    """Nor if the newest event is older than this."""


class CacheSettings(Section):
    path: str | None = None
    """A local folder on each node for mapped tables and fetched weights; by default the node's temporary folder."""


class OutputSettings(Section):
    path: Location = "out"
    """The folder that holds the runs."""
    format: Literal["parquet", "delta"] = "parquet"
    """`delta` also keeps Delta tables at stable paths."""
    publish: bool = True
    """`false` writes the run and leaves `latest.json` alone."""
    run_id: str | None = Field(None, pattern=r"^[A-Za-z0-9][\w.+=-]{0,127}$")
    """By default from the fingerprints of input, settings and weights."""
    keep_runs: int | None = Field(None, ge=1)
    """How many runs of each job to keep, besides those still in use; by default all."""


class Settings(Section):
    interactions: InteractionSettings
    backbone: BackboneSettings | None = None
    tables: TableSettings = TableSettings()
    recommend: RecommendSettings = RecommendSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    audit: AuditSettings = AuditSettings()
    train: TrainSettings = TrainSettings()
    output: OutputSettings = OutputSettings()
    checks: CheckSettings = CheckSettings()
    cache: CacheSettings = CacheSettings()
    spark: dict[str, Any] = Field({}, repr=False)

    def spark_conf(self) -> dict[str, str]:
        """`[spark]` as Spark takes it. A key may leave out its `spark.`."""
        return {
            f"spark.{key.removeprefix('spark.')}": str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in self.spark.items()
        }

    def require_backbone(self) -> BackboneSettings:
        """The backbone, for a job that makes lists and so must also know `exclude_seen`."""
        if self.backbone is None:
            raise InputError("This job needs backbone.path and backbone.semantic_ids. `cape train` makes a backbone.")
        if self.recommend.exclude_seen is None:
            raise InputError(
                "Set recommend.exclude_seen: true leaves out the items that a user already had, as a shop would, "
                "and false lets them return, as music would."
            )
        return self.backbone
