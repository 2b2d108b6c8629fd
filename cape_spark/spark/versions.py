"""All that differs between versions of Spark: 3.5, 4.0, 4.1 and 4.2."""

import re
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyspark
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from cape_spark.errors import InputError

Result = TypeVar("Result")

_RELEASE = tuple(map(int, re.findall(r"\d+", pyspark.__version__)[:3]))
SPARK = _RELEASE[:2]
NOT_CONNECT = "cape-spark works with the driver's JVM, so it needs a classic Spark session and not Spark Connect."

# Delta's jar, and the S3 connector that matches the Hadoop in pyspark's wheel.
COMPANIONS = {
    (3, 5): ("io.delta:delta-spark_2.12:3.3.3", "org.apache.hadoop:hadoop-aws:3.3.4"),
    (4, 0): ("io.delta:delta-spark_4.0_2.13:4.4.1", "org.apache.hadoop:hadoop-aws:3.4.1"),
    (4, 1): ("io.delta:delta-spark_4.1_2.13:4.4.1", "org.apache.hadoop:hadoop-aws:3.4.2"),
    (4, 2): ("io.delta:delta-spark_4.2_2.13:4.4.1", "org.apache.hadoop:hadoop-aws:3.5.0"),
}
_EARLY_DELTAS: dict[tuple[int, ...], str] = {  # for the first releases, on which those jars do not run
    (3, 5, 0): "io.delta:delta-spark_2.12:3.2.0",
    (3, 5, 1): "io.delta:delta-spark_2.12:3.2.0",
    (3, 5, 2): "io.delta:delta-spark_2.12:3.2.0",
    (4, 0, 0): "io.delta:delta-spark_2.13:4.0.0",
}


def require_supported(spark: SparkSession) -> None:
    if ".connect." in type(spark).__module__:
        raise InputError(f"{NOT_CONNECT} Use spark-submit, or on Databricks compute with dedicated access.")
    if min(COMPANIONS) > SPARK:
        raise InputError(f"cape-spark needs Spark 3.5 or later, and this is {pyspark.__version__}.")


def delta_package() -> str:
    if SPARK not in COMPANIONS:
        raise InputError(
            f"cape-spark knows no Delta jar for Spark {pyspark.__version__}. Name one in spark.jars.packages."
        )
    return _EARLY_DELTAS.get(_RELEASE, COMPANIONS[SPARK][0])


def for_another_thread(spark: SparkSession, work: Callable[[], Result]) -> Callable[[], Result]:
    """`work`, with this thread's job group, tags and scheduler pool."""
    inherit = pyspark.inheritable_thread_target
    return inherit(spark)(work) if SPARK >= (4, 0) else inherit(work)


def frame_of(spark: SparkSession, table: pa.Table) -> DataFrame:
    """Times with no zone stay so. It changes settings of `spark`, which must be a job's clone."""
    schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
    spark.conf.set("spark.sql.execution.arrow.localRelationThreshold", "0")  # or the driver unpacks every row
    if SPARK >= (4, 0):
        return spark.createDataFrame(table, schema)
    spark.conf.set("spark.sql.execution.arrow.pyspark.enabled", "true")
    return spark.createDataFrame(table.to_pandas(integer_object_nulls=True, coerce_temporal_nanoseconds=True), schema)


def try_cast(column: Column, kind: str) -> Column:
    """Null where the value cannot be cast."""
    if SPARK >= (4, 0):
        return column.try_cast(kind)
    jvm = pyspark.SparkContext._jvm
    sql = jvm.org.apache.spark.sql  # type: ignore[union-attr]
    expressions = sql.catalyst.expressions
    cast = expressions.Cast(
        column._jc.expr(),  # type: ignore[operator]
        sql.types.DataType.fromDDL(kind),
        jvm.scala.Option.empty(),  # type: ignore[union-attr]
        expressions.EvalMode.TRY(),
    )
    return Column(sql.Column(cast))


def partition_by_number(frame: DataFrame, partitions: int, column: str) -> DataFrame:
    """Sends each row to the partition that its int `column` numbers, modulo `partitions`."""
    if SPARK >= (4, 1):
        return frame.repartitionById(partitions, column)
    # Hashing the numbers themselves would leave a third of the tasks idle, and give others several buckets to hold.
    keys = F.from_json(F.lit(str(_keys_by_partition(partitions))), "array<int>")
    return frame.repartition(partitions, keys[F.pmod(column, F.lit(partitions))])


def _keys_by_partition(partitions: int) -> list[int]:
    """For each partition, the smallest int that Spark's hash sends there."""
    tries = 16 * partitions
    while len((found := np.unique(_murmur3(np.arange(tries)) % partitions, return_index=True))[0]) < partitions:
        tries *= 2
    return found[1].tolist()


def _murmur3(numbers: np.ndarray) -> np.ndarray:
    """Spark's `hash` of ints."""

    def rotate(bits: np.ndarray, by: int) -> np.ndarray:
        return bits << by | bits >> 32 - by

    bits = rotate(numbers.astype(np.uint32) * 0xCC9E2D51, 15) * 0x1B873593
    bits = (rotate(bits ^ 42, 13) * 5 + 0xE6546B64) ^ 4
    bits = (bits ^ bits >> 16) * 0x85EBCA6B
    bits = (bits ^ bits >> 13) * 0xC2B2AE35
    return (bits ^ bits >> 16).astype(np.int32)
