"""CAPE on Spark: co-occurrence counts win back a generative recommender's long tail.

Each job is a function of a `SparkSession` and the settings. They are imported on first use, since they bring in Spark.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cape_spark.errors import BusyError, CheckError, InputError

if TYPE_CHECKING:
    from cape_spark.auditing.job import audit
    from cape_spark.evaluating.job import evaluate
    from cape_spark.recommending.job import recommend, refresh
    from cape_spark.runs.publish import publish
    from cape_spark.settings.loading import load_settings
    from cape_spark.tables.job import build_tables
    from cape_spark.tables.neighbors import neighbors
    from cape_spark.training.job import train

__all__ = [
    "BusyError",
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
# No package shares a name with these functions, or importing it would replace the function.
_HOMES = {
    "audit": "auditing.job",
    "build_tables": "tables.job",
    "evaluate": "evaluating.job",
    "load_settings": "settings.loading",
    "neighbors": "tables.neighbors",
    "publish": "runs.publish",
    "recommend": "recommending.job",
    "refresh": "recommending.job",
    "train": "training.job",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"cape_spark.{_HOMES[name]}"), name)
