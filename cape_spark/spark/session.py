"""Starts Spark for the command line."""

import os
import shutil
import sys
from functools import partial
from glob import glob
from importlib.resources import files
from pathlib import Path

from pyspark import SparkConf, SparkContext
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from cape_spark.errors import InputError
from cape_spark.settings import Settings
from cape_spark.spark.delta import DELTA_SETTINGS, has_delta_jars
from cape_spark.spark.devices import TASK_GPUS, is_local
from cape_spark.spark.stores import rename_over, store_settings
from cape_spark.spark.versions import delta_package, require_supported
from cape_spark.storage.paths import StorePath, is_uri, open_path

_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    # A failed task would print its Java stack; the job reports the cause itself.
    "spark.log.level": "OFF",
}
_DEFAULTS = {"spark.app.name": "cape", "spark.log.level": "ERROR"}


def start_spark(settings: Settings) -> SparkSession:
    """What `spark-submit` set wins over `[spark]`, which wins over our defaults."""
    given = settings.spark_conf()
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        SparkContext._ensure_initialized()
    else:
        _launch_jvm(settings, given)
    conf = SparkConf()
    local = is_local(conf.get("spark.master") or given.get("spark.master"))
    defaults = (
        _DEFAULTS | (_LOCAL_DEFAULTS if local else {}) | (DELTA_SETTINGS if has_delta_jars(SparkContext._jvm) else {})
    )
    for key, value in (defaults | given).items():
        conf.setIfMissing(key, value)
    if local:
        if conf.contains(TASK_GPUS):
            raise InputError(
                f"{TASK_GPUS} would make local mode wait for ever. Remove it: a local run finds its GPUs itself."
            )
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    return SparkSession.builder.config(conf=conf).getOrCreate()


def path_for(spark: SparkSession, location: str) -> StorePath:
    """The location, with the credentials and security settings that this session has for it."""
    require_supported(spark)
    if not is_uri(location):
        return open_path(location)
    return open_path(location, store_settings(spark), partial(rename_over, spark))


def _launch_jvm(settings: Settings, given: dict[str, str]) -> None:
    if not shutil.which("java", path=f"{os.environ['JAVA_HOME']}/bin" if os.environ.get("JAVA_HOME") else None):
        raise InputError(
            "Spark needs Java 17 or later, and none was found. Install it with `apt-get install default-jre-headless` "
            "or `brew install openjdk@17`, or set JAVA_HOME."
        )
    # Only these must precede the JVM. The others may hold secrets, which a command line would show to every user.
    early = {
        key: value
        for key, value in given.items()
        if key.startswith(
            ("spark.master", "spark.driver.", "spark.jars", "spark.submit.", "spark.archives", "spark.files")
        )
    }
    early.setdefault("spark.driver.memory", f"{max(2048, 384 * (os.cpu_count() or 1))}m")
    early.setdefault("spark.ui.showConsoleProgress", "false")
    quiet = Path(str(files("cape_spark.spark") / "log4j2.properties")).as_uri()
    early["spark.driver.extraJavaOptions"] = (
        f"-Dlog4j2.configurationFile={quiet} {given.get('spark.driver.extraJavaOptions', '')}"
    )
    if _uses_delta(settings) and not _names_delta_jars(early):
        early["spark.jars.packages"] = ",".join(filter(None, [early.get("spark.jars.packages"), delta_package()]))
    SparkContext._ensure_initialized(conf=SparkConf(loadDefaults=False).setAll(list(early.items())))


def _uses_delta(settings: Settings) -> bool:
    log = settings.interactions
    return (
        "delta" in (log.format, settings.output.format) or Path(log.path.removeprefix("file://"), "_delta_log").is_dir()
    )


def _names_delta_jars(conf: dict[str, str]) -> bool:
    """Whether Delta's jars are given already, as a closed cluster needs."""
    patterns = [
        f"{_find_spark_home()}/jars/*",
        *conf.get("spark.jars", "").split(","),
        *conf.get("spark.driver.extraClassPath", "").split(":"),
    ]
    named = [conf.get("spark.jars.packages", ""), *patterns, *(jar for pattern in patterns for jar in glob(pattern))]
    return any("delta-spark" in name for name in named)
