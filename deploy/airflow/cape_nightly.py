"""Runs the two applications in deploy/kubernetes every night. Copy that folder beside this file's folder.

Airflow only submits, so it needs neither cape-spark nor pyspark. Keep it in an environment of its own: its Spark
provider would install pyspark-client over pyspark.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.providers.cncf.kubernetes.operators.spark_kubernetes import SparkKubernetesOperator
from airflow.sdk import DAG, chain

with DAG(
    "cape_nightly",
    schedule="0 2 * * *",
    start_date=datetime(2027, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=10)},  # a retry has the same run id, and so resumes
    template_searchpath=str(Path(__file__).parents[1] / "kubernetes"),
) as dag:
    chain(
        *(
            SparkKubernetesOperator(task_id=job, application_file=f"{job}.yaml", namespace="default")
            for job in ("build-tables", "recommend")
        )
    )
