"""spark-submit jobs/evaluate.py --config FILE"""

from cape_spark.cli import submit

submit("evaluate")
