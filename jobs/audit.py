"""spark-submit jobs/audit.py --config FILE"""

from cape_spark.cli import submit

submit("audit")
