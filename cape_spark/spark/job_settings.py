"""The SQL settings that a job relies on, in any session."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from cape_spark.settings import Settings

_SQL_SETTINGS = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": "32768",
    # With any other limit Spark measures the batch after every row, which doubles the cost of reading the log.
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
    "spark.sql.execution.arrow.useLargeVarTypes": "true",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # a folder `item_id=007` stays 007
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # pandas writes times so
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.javaCharsets": "true",  # Spark 4 otherwise lacks windows-1252
    "spark.sql.ansi.enabled": "true",  # a filter that cannot read a value fails, on Spark 3.5 too
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a row's fields are not counted
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
}


@contextmanager
def job_settings(spark: SparkSession, settings: Settings) -> Iterator[SparkSession]:
    """Leaves the session as it found it."""
    wanted = {key: settings.spark_conf().get(key, value) for key, value in _SQL_SETTINGS.items()}
    wanted["spark.sql.session.timeZone"] = settings.interactions.time_zone
    # By default each of a log's files is listed by a task of its own.
    wanted["spark.sql.sources.parallelPartitionDiscovery.parallelism"] = str(4 * spark.sparkContext.defaultParallelism)
    before = {key: spark.conf.get(key, None) for key in wanted}
    try:
        for key, value in wanted.items():
            spark.conf.set(key, value)
        yield spark
    finally:
        for key, earlier in before.items():
            spark.conf.unset(key) if earlier is None else spark.conf.set(key, earlier)
