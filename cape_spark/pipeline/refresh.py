"""`cape refresh`: the nightly job."""

from pyspark.sql import SparkSession

from cape_spark.pipeline.build_tables import tables_stage, with_needed_neighbors
from cape_spark.pipeline.job import Job, run_job
from cape_spark.pipeline.recommend import SECTIONS, recommend_stage
from cape_spark.settings import Settings
from cape_spark.storage.runs import Run


def refresh(spark: SparkSession, settings: Settings) -> Run:
    """`build_tables` and then `recommend`, in one run that reads the log once and is published as a whole."""

    def body(job: Job) -> None:
        events = tables_stage(job)
        with job.timed("recommend"):
            recommend_stage(job, events, job.run)

    return run_job(spark, with_needed_neighbors(settings), "refresh", {"tables", *SECTIONS}, body)
