"""spark-submit jobs/train.py --config FILE"""

from cape_spark.cli import submit

submit("train")
