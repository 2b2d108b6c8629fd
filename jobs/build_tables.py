"""spark-submit jobs/build_tables.py --config FILE"""

from cape_spark.cli import submit

submit("build-tables")
