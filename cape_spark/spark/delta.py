"""Whether a session has Delta, and how it gets it."""

from typing import Any

from pyspark.sql import SparkSession

from cape_spark.errors import InputError
from cape_spark.spark.versions import delta_package

DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}


def has_delta_jars(jvm: Any) -> bool:
    loader = jvm.Thread.currentThread().getContextClassLoader()
    return loader.getResource(DELTA_SETTINGS["spark.sql.extensions"].replace(".", "/") + ".class") is not None


def require_delta(spark: SparkSession) -> None:
    if not has_delta_jars(spark._jvm) or "delta" not in (spark.conf.get("spark.sql.extensions", "") or "").lower():
        raise InputError(
            f"This Spark session lacks Delta. Pass --packages {delta_package()} to spark-submit, or name Delta's jars "
            'in spark.jars; `cape` fetches them itself when interactions.format or output.format is "delta".'
        )
