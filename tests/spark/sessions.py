from cape_spark import load_settings
from cape_spark.spark.session import start_spark


def start_test_spark(warehouse):
    """Local Spark with Delta, started as `cape` starts it."""
    overrides = [
        "interactions.path=unused",
        "output.format=delta",
        "spark.master=local[2]",
        "spark.sql.shuffle.partitions=2",
        "spark.databricks.delta.snapshotPartitions=1",
        f"spark.sql.warehouse.dir={warehouse}",
    ]
    return start_spark(load_settings(overrides=overrides), small=True)
