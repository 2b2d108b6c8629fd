"""The Delta tables at stable paths, made from a finished run's folder."""

from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from cape_spark.errors import InputError
from cape_spark.storage.places import Place
from cape_spark.storage.runs import Run

DELTA_PACKAGE = "io.delta:delta-spark_4.2_2.13:4.4.1"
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
            f"This Spark session lacks Delta. Pass --packages {DELTA_PACKAGE} to spark-submit, or name Delta's jars in "
            'spark.jars; `cape` fetches them itself when interactions.format or output.format is "delta".'
        )


def publish_to_delta(spark: SparkSession, run: Run, folder: Place) -> list[Place]:
    """One commit a table, `recommendations` last. Doing it again gives the same rows."""
    require_delta(spark)
    run_id, written = run.record.run_id, []
    for table in ("diagnostics", "popular", "recommendations"):
        if table in run.record.tables:
            rows = spark.read.parquet((run.folder / table).spark_uri).withColumn("run_id", F.lit(run_id))
            # A run's id holds no quote, so it is safe inside the condition.
            scope = {"replaceWhere": f"run_id = '{run_id}'"} if table == "diagnostics" else {"overwriteSchema": "true"}
            rows.write.format("delta").mode("overwrite").options(userMetadata=run_id, **scope).save(
                (folder / table).spark_uri
            )
            written.append(folder / table)
    return written
