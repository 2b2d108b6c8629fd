"""The SQL settings that a job relies on, in any session."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pyspark.sql import SparkSession

from cape_spark.settings import Settings

_LISTING_TASKS = "spark.sql.sources.parallelPartitionDiscovery.parallelism"
BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"
_SQL_SETTINGS = {
    BATCH_ROWS: "32768",
    # With any other limit Spark measures the batch after every row, which doubles the cost of reading the log.
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
    "spark.sql.execution.arrow.useLargeVarTypes": "true",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # a folder `item_id=007` stays 007
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # pandas writes times so
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.javaCharsets": "true",  # Spark 4 otherwise lacks windows-1252
    "spark.sql.ansi.enabled": "true",  # a filter that cannot read a value fails, on Spark 3.5 too
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a row's fields are not counted
    "spark.sql.classic.shuffleDependency.fileCleanup.enabled": "true",  # or a shuffle's files outlast its stage
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
}


@contextmanager
def job_settings(spark: SparkSession, settings: Settings) -> Iterator[SparkSession]:
    """A clone of the session, with its views and functions. The caller's own may be in use, and stays as it is."""
    # By default each of a log's files is listed by a task of its own.
    listing = {_LISTING_TASKS: str(4 * spark.sparkContext.defaultParallelism)}
    given = settings.spark_conf()
    conf = {key: given.get(key, value) for key, value in (_SQL_SETTINGS | listing).items()}
    yield cloned(spark, conf | {"spark.sql.session.timeZone": settings.interactions.time_zone})


def cloned(spark: SparkSession, conf: Mapping[str, str]) -> SparkSession:
    clone = SparkSession(spark.sparkContext, spark._jsparkSession.cloneSession())
    for key, value in conf.items():
        clone.conf.set(key, value)
    return clone
