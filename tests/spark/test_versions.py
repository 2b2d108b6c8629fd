"""What must be alike on every version of Spark. CI runs this file on 3.5 too."""

import pytest
from pyspark.sql import functions as F

from cape_spark.spark.versions import partition_by_number, try_cast


@pytest.mark.parametrize("partitions", [1, 13])
def test_each_number_has_its_own_partition(spark, partitions):
    numbers = spark.range(-1, partitions, 1, 1).select(F.col("id").cast("int"))
    placed = partition_by_number(numbers, partitions, "id").select("id", F.spark_partition_id()).collect()
    assert dict(placed) == {number: number % partitions for number in range(-1, partitions)}


def test_what_cannot_be_cast_is_null(spark):
    values = [("7", "long"), ("7.5", "long"), (1e30, "long"), ("x", "double"), ("2020-13-01", "timestamp")]
    row = spark.range(1).select(*(try_cast(F.lit(value), kind) for value, kind in values)).first()
    assert list(row) == [7, None, None, None, None]
