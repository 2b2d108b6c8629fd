"""The ranker that the settings name, with what was fitted for it."""

from pyspark.sql import SparkSession

from cape_spark.errors import InputError
from cape_spark.ranking.rankers import make_ranker
from cape_spark.ranking.rankers.ranker import Ranker
from cape_spark.settings import Settings
from cape_spark.spark.session import path_for
from cape_spark.storage.fingerprints import fingerprint

_MOST_BYTES = 2**24


def ranker_of(spark: SparkSession, settings: Settings) -> tuple[Ranker, str | None]:
    """Also gives the fingerprint of the fitted file. It is read once, here, and travels to the tasks in the ranker."""
    ranker = make_ranker(settings.recommend, settings.backbone is not None)
    if not settings.recommend.fitted or (learner := ranker.learner()) is None:
        return ranker, None
    file = path_for(spark, settings.recommend.fitted)
    if not file.exists() or file.is_folder() or file.info().size > _MOST_BYTES:
        raise InputError(f"recommend.fitted: there is no fitted file at {file}. `cape evaluate` makes one.")
    text = file.read().to_pybytes().decode("utf-8-sig", "replace")
    return learner.load(text), fingerprint(text)
