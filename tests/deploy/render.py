"""Prints the applications that the DAG would submit, as far as the Spark operator's schema knows their fields.

It runs in the environment of airflow-requirements.txt.
"""

import json
import runpy
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

from kubeflow_spark_api.models import SparkV1beta2SparkApplication

run = {"dag_run": SimpleNamespace(run_after=datetime(2027, 1, 2, 15, 4, 5, tzinfo=UTC))}
found = {}
# Airflow 3 leaves `ds` out for a run that has no logical date.
for trigger, context in (("scheduled", run | {"ds": "2027-01-02"}), ("manual", run)):
    dag = runpy.run_path(sys.argv[1])["dag"]
    for task in dag.tasks:
        task.render_template_fields(context)
        rendered = task.manage_template_specs()["spark"]
        known = SparkV1beta2SparkApplication.from_dict(rendered).to_dict()
        found[f"{trigger} {task.task_id}"] = {"rendered": rendered, "known": known, "then": [*task.downstream_task_ids]}
print(json.dumps(found))
