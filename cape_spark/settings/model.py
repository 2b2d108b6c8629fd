"""The settings of the backbone, and of training one."""

from typing import Literal

from pydantic import Field

from cape_spark.settings.section import Location, Moment, Section, SplitName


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


class TrainSettings(Section):
    embeddings: Location | None = None
    """A Parquet table with `item_id` and `embedding`; by default embeddings are made from the log."""
    hold_out: bool = True
    """Whether to leave out the events that `evaluate` will test on."""
    minutes: float = Field(15, gt=0)
    """The time budget."""
    seed: int = Field(0, ge=0)
    """Seeds the semantic IDs, the weights and the order of examples."""
