"""Every setting, declared and explained once."""

from typing import Any

from pydantic import Field

from cape_spark.errors import InputError
from cape_spark.settings.lists import AuditSettings, EvaluateSettings, RecommendSettings, TableSettings
from cape_spark.settings.log import InteractionSettings
from cape_spark.settings.model import BackboneSettings, TrainSettings
from cape_spark.settings.runs import CacheSettings, CheckSettings, OutputSettings
from cape_spark.settings.section import Section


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
