import os

import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from cape_spark.spark.errors import blaming_the_log, input_fault

READING = (
    "org.apache.spark.SparkException: [FAILED_READ_FILE.CANNOT_READ_FILE_FOOTER] Encountered error while reading "
    "file s3a://shop/a.parquet. Could not read footer."
)
DECODING = "org.apache.parquet.io.ParquetDecodingException: Can not read value at 0"


@pytest.mark.parametrize(
    "causes",
    [
        ["org.apache.spark.SparkException: Python worker exited unexpectedly (crashed)", "java.io.EOFException"],
        [READING, "java.net.SocketTimeoutException: Read timed out"],
        [READING, DECODING, "java.io.EOFException: End of file reached before reading fully."],
        [READING, "org.apache.hadoop.fs.s3a.AWSServiceThrottledException: Slow Down"],
        [READING, "java.lang.OutOfMemoryError: Java heap space"],
    ],
)
def test_a_failure_of_the_cluster_is_not_the_inputs(causes):
    assert input_fault(causes) is None


def test_an_outage_while_planning_is_not_the_inputs():
    assert input_fault(["java.net.UnknownHostException: namenode"], while_planning=True) is None


def test_a_cut_file_is_the_inputs_and_is_named():
    causes = [READING, "java.io.EOFException: Unexpected end of input stream"]
    assert input_fault(causes) == "s3a://shop/a.parquet: Unexpected end of input stream"


def test_a_worker_that_dies_is_not_blamed_on_the_log(spark):
    with pytest.raises((Py4JJavaError, PySparkException)), blaming_the_log("log"):
        spark.range(1).mapInArrow(lambda _: os._exit(9), "id long").collect()
