"""The co-occurrence tables in the log's own item ids, for other systems."""

from typing import Literal

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from cape_spark.errors import InputError
from cape_spark.ranking.tables import HEAD, ITEMS, SEQUENCE, TAIL, USER
from cape_spark.runs.output import Output
from cape_spark.settings.section import without_secrets
from cape_spark.spark.session import path_for


def neighbors(spark: SparkSession, path: str, table: Literal["user", "sequence"] = "user") -> DataFrame:
    """`item_id`, `neighbor_id`, `count`, `is_tail` (the neighbour's) and `score`, from the newest tables in `path`.

    `score` is the count over the geometric mean of the two items' whole rows, so popularity alone does not raise it.
    """
    name = {"user": USER, "sequence": SEQUENCE}.get(table)
    if name is None:
        raise InputError(f'The table is "user" or "sequence", not {table!r}.')
    try:
        location = without_secrets(str(path))
    except ValueError as error:
        raise InputError(f"path: {error}.") from None
    run = Output(path_for(spark, location)).published_run(name)
    if run is None:
        raise InputError(f"There are no tables under {path}. Run `cape build-tables` first.")
    if run.record.measures.head_items and not run.record.choices.head_neighbors:
        raise InputError(
            f"The tables under {path} hold only tail neighbours, and so lack most items' best. "
            "Build them with tables.head_neighbors = true."
        )
    rows, items = (spark.read.parquet((run.folder / folder).spark_pattern) for folder in (name, ITEMS))
    sides = [side for side in (HEAD, TAIL) if f"{side}counts" in rows.columns]
    rows = rows.join(items, "index").withColumn("mass", F.expr(" + ".join(f"double({side}total)" for side in sides)))
    lists = [
        F.concat(*(side + field for side in sides)).alias(alias)
        for field, alias in (("neighbors", "neighbor"), ("counts", "count"))
    ]
    entries = rows.select("item_id", "mass", *lists).select(
        "item_id", "mass", F.inline(F.arrays_zip("neighbor", "count"))
    )
    named = rows.selectExpr("index AS neighbor", "item_id AS neighbor_id", "mass AS neighbor_mass", "is_tail")
    score = F.col("count") / F.sqrt(F.col("mass") * F.col("neighbor_mass"))
    return entries.join(named, "neighbor").select("item_id", "neighbor_id", "count", "is_tail", score.alias("score"))
