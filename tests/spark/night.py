"""A short night whose results must be alike on every Spark. `python -m tests.spark.night FOLDER` saves them."""

import pickle
import sys
from pathlib import Path

import pandas as pd
from pyspark.sql import functions as F

import cape_spark
from cape_spark.log.formats.frames import register_frames
from cape_spark.spark.job_settings import job_settings
from cape_spark.spark.versions import partition_by_number, try_cast
from tests.jobs import read, settings_for
from tests.spark.sessions import start_test_spark

CASTS = [("7", "long"), ("7.5", "long"), (1e30, "long"), ("x", "double"), ("2020-13-01", "timestamp")]


def night(spark, folder, shop, name):
    """From the log in `folder`, as Delta and as text, to a Delta table of lists."""
    out, rows = folder / name, spark.read.parquet(str(folder / "log.parquet"))
    rows.write.format("delta").save(str(out / "log"))
    given = {"interactions__path": out / "log", "output__path": out, "tables__events_per_task": 200}
    run = cape_spark.refresh(spark, settings_for(folder, **shop, **given, output__format="delta"))
    found = {table: sorted(read(run, table), key=str) for table in run.record.tables if table != "diagnostics"}
    published = spark.read.format("delta").load(str(out / "delta/recommendations")).drop("run_id")
    found["delta"] = sorted((row.asDict() for row in published.collect()), key=str)

    given["interactions__path"] = folder / "log.csv"
    run = cape_spark.build_tables(spark, settings_for(folder, **given))
    found |= {f"{table} from text": sorted(read(run, table), key=str) for table in run.record.tables}

    log = pd.read_csv(folder / "log.csv", parse_dates=["timestamp"]).astype({"user_id": float, "item_id": "category"})
    settings = cape_spark.load_settings({"interactions": {"path": log}, "items": {"path": rows.where("item_id > 3")}})
    with job_settings(spark, settings) as session:
        found["frames"] = [
            view.selectExpr("to_json(struct(*))").first()[0] for view in register_frames(session, settings)[1].values()
        ]

    numbers = spark.range(-1, 7, 1, 1).select(F.col("id").cast("int"))
    found["partitions"] = dict(partition_by_number(numbers, 7, "id").select("id", F.spark_partition_id()).collect())
    found["casts"] = list(spark.range(1).select(*(try_cast(F.lit(value), kind) for value, kind in CASTS)).first())
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with start_test_spark(folder / "warehouse") as spark:
        results = night(spark, folder, pickle.load(sys.stdin.buffer), spark.version)
        (folder / "results").write_bytes(pickle.dumps((spark.version, results)))
