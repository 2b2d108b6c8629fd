"""spark-submit jobs/refresh.py --config FILE"""

from cape_spark.cli import submit

submit("refresh")
