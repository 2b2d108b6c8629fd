"""All that differs between versions of Spark."""

from pyspark.sql import Column, DataFrame


def try_cast(column: Column, kind: str) -> Column:
    """Null where the value cannot be cast."""
    return column.try_cast(kind)


def partition_by_number(frame: DataFrame, partitions: int, column: str) -> DataFrame:
    """Sends each row to the partition that its int `column` numbers."""
    return frame.repartitionById(partitions, column)
