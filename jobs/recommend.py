"""spark-submit jobs/recommend.py --config FILE"""

from cape_spark.cli import submit

submit("recommend")
