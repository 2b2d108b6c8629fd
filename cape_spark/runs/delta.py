"""The Delta tables at stable paths, made from a finished run's folder."""

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from cape_spark.runs.record import Run
from cape_spark.spark.delta import require_delta
from cape_spark.storage.paths import StorePath


def publish_to_delta(spark: SparkSession, run: Run, folder: StorePath) -> list[StorePath]:
    """One commit a table, `recommendations` last. Doing it again gives the same rows."""
    require_delta(spark)
    run_id, written = run.record.run_id, []
    for table in ("diagnostics", "popular", "recommendations"):
        if table in run.record.tables:
            rows = spark.read.parquet((run.folder / table).spark_pattern).withColumn("run_id", F.lit(run_id))
            # A run's id holds no quote, so it is safe inside the condition.
            scope = {"replaceWhere": f"run_id = '{run_id}'"} if table == "diagnostics" else {"overwriteSchema": "true"}
            rows.write.format("delta").mode("overwrite").options(userMetadata=run_id, **scope).save(
                (folder / table).spark_uri
            )
            written.append(folder / table)
    return written
