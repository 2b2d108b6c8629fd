"""CAPE on Spark: co-occurrence counts win back a generative recommender's long tail.

Each job is a function of a `SparkSession` and the settings. They are imported on first use, since they bring in Spark.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cape_spark.errors import CheckError, InputError

if TYPE_CHECKING:
    from cape_spark.config import load_settings
    from cape_spark.pipeline.audit import audit
    from cape_spark.pipeline.build_tables import build_tables
    from cape_spark.pipeline.evaluate import evaluate
    from cape_spark.pipeline.neighbors import neighbors
    from cape_spark.pipeline.publish import publish
    from cape_spark.pipeline.recommend import recommend
    from cape_spark.pipeline.refresh import refresh
    from cape_spark.pipeline.train import train

__all__ = [
    "CheckError",
    "InputError",
    "audit",
    "build_tables",
    "evaluate",
    "load_settings",
    "neighbors",
    "publish",
    "recommend",
    "refresh",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(
        import_module("cape_spark.config" if name == "load_settings" else f"cape_spark.pipeline.{name}"), name
    )
