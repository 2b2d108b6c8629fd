"""The session, tasks, devices and errors: all access to the JVM."""

from importlib.util import find_spec

from cape_spark.errors import InputError

if find_spec("pyspark") is None:
    raise InputError(
        'This Python has no pyspark. Start the job with your platform\'s spark-submit, or run `pip install ".[spark]"` '
        "in a clone of cape-spark."
    )
