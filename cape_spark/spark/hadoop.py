"""Hadoop's file systems and settings, through the driver's JVM."""

from typing import Any

from pyspark.sql import SparkSession


def hadoop_path(spark: SparkSession, uri: str) -> tuple[Any, Any]:
    """Hadoop's file system and path for a URI: the way to whatever Spark itself can reach."""
    path = hadoop(spark).fs.Path(uri)
    return path.getFileSystem(hadoop_conf(spark)), path


def hadoop(spark: SparkSession) -> Any:
    return spark._jvm.org.apache.hadoop  # type: ignore[union-attr]


def hadoop_conf(spark: SparkSession) -> Any:
    return spark._jsparkSession.sessionState().newHadoopConf()
