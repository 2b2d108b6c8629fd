"""Every setting, declared and explained once."""

from operator import attrgetter
from typing import Any, NamedTuple, Self

from pydantic import Field, PrivateAttr

from cape_spark.errors import InputError
from cape_spark.settings.lists import RANKERS, AuditSettings, EvaluateSettings, RecommendSettings, TableSettings
from cape_spark.settings.log import InteractionSettings, ItemSettings
from cape_spark.settings.model import BackboneSettings, TrainSettings
from cape_spark.settings.runs import CacheSettings, CheckSettings, OutputSettings
from cape_spark.settings.section import Section


class GivenFrame(NamedTuple):
    location: str
    """What its setting holds: the name of the view that a job makes of it."""
    frame: Any


class Settings(Section):
    interactions: InteractionSettings
    items: ItemSettings = ItemSettings()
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
    _arguments: list[str] = PrivateAttr([])
    _frames: dict[str, GivenFrame] = PrivateAttr({})

    @property
    def arguments(self) -> list[str]:
        """The `--config` and `--set` words that give another job these settings, less any that may hold a secret."""
        return self._arguments

    @property
    def frames(self) -> dict[str, GivenFrame]:
        """The DataFrames that were given in place of paths, by setting."""
        return self._frames

    def without_frames(self) -> Self:
        copy = self.model_copy()
        copy._frames = {}
        return copy

    def value_of(self, setting: str) -> Any:
        """By its dotted name, such as `recommend.users`."""
        return attrgetter(setting)(self)

    def spark_conf(self) -> dict[str, str]:
        """`[spark]` as Spark takes it. A key may leave out its `spark.`."""
        return {
            f"spark.{key.removeprefix('spark.')}": str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in self.spark.items()
        }

    def check_for_lists(self) -> None:
        """Refuses settings that cannot make lists, before Spark starts."""
        if self.backbone is None and RANKERS[self.recommend.ranker].needs_backbone:
            raise InputError(
                "This job needs backbone.path and backbone.semantic_ids. `cape train` makes a backbone, and "
                'recommend.ranker = "blend" runs without one.'
            )
        if self.recommend.max_per and not self.items.path:
            raise InputError("recommend.max_per needs items.path, a table with item_id and the columns that it names.")
        if self.recommend.exclude_seen is None:
            raise InputError(
                "Set recommend.exclude_seen: true leaves out the items that a user already had, which suits films or "
                "books, and false lets them return, which suits music and most shops."
            )
