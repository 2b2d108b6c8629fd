"""Starts Spark for the command line."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from glob import glob
from importlib.resources import files
from itertools import accumulate, chain
from pathlib import Path
from threading import Thread

from pyspark import SparkConf, SparkContext
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from cape_spark.errors import InputError
from cape_spark.settings import Settings
from cape_spark.spark.class_archive import ClassArchive
from cape_spark.spark.delta import DELTA_SETTINGS, has_delta_jars
from cape_spark.spark.devices import TASK_GPUS, is_local
from cape_spark.spark.stores import rename_over, store_settings
from cape_spark.spark.versions import NOT_CONNECT, delta_package, require_supported
from cape_spark.storage.paths import StorePath, is_uri, open_path

_LOCAL_DEFAULTS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    # A failed task would print its Java stack; the job reports the cause itself.
    "spark.log.level": "OFF",
    # Workers reuse the memory of one task's arrays for the next. Getting each anew from the system is slow.
    "spark.executorEnv.MALLOC_MMAP_MAX_": "0",
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",
}
_DEFAULTS = {"spark.app.name": "cape", "spark.log.level": "ERROR"}
_SMALL_LOG_BYTES = 16 << 20


def start_spark_for_job(settings: Settings, import_job: Callable[[], object]) -> SparkSession:
    """A session for one job on this log. Python imports the job, and starts its workers, while the JVM is busy."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_job)  # if it fails, it will again when the job is called
        spark = start_spark(settings, small=_is_small(settings.interactions.path), list_classes=True)
    if is_local(spark.sparkContext.master):
        Thread(target=_start_workers, args=[spark], daemon=True).start()
    return spark


def start_spark(settings: Settings, *, small: bool = False, list_classes: bool = False) -> SparkSession:
    """What `spark-submit` set wins over `[spark]`, which wins over our defaults."""
    given = settings.spark_conf()
    if os.environ.get("SPARK_REMOTE") or "spark.remote" in given:
        raise InputError(f"{NOT_CONNECT} Unset SPARK_REMOTE and spark.remote.")
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        SparkContext._ensure_initialized()
    else:
        _launch_jvm(settings, given, small, list_classes)
    conf = SparkConf()
    local = is_local(conf.get("spark.master") or given.get("spark.master"))
    defaults = (
        _DEFAULTS | (_LOCAL_DEFAULTS if local else {}) | (DELTA_SETTINGS if has_delta_jars(SparkContext._jvm) else {})
    )
    for key, value in (defaults | given).items():
        conf.setIfMissing(key, value)
    if local:
        # `local[*]`, which spark-submit fills in where no master is named, would retry no task.
        if "spark.master" not in given and conf.get("spark.master") == "local[*]":
            conf.set("spark.master", "local[*,3]")
        if conf.contains(TASK_GPUS):
            raise InputError(
                f"{TASK_GPUS} would make local mode wait for ever. Remove it: a local run finds its GPUs itself."
            )
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        # The daemon starts before --py-files reach a worker. Spark lists the jars of --packages among those too.
        if all(file.endswith(".jar") for file in conf.get("spark.submit.pyFiles", "").split(",") if file):
            conf.setIfMissing("spark.python.daemon.module", "cape_spark.spark.daemon")
    return SparkSession.builder.config(conf=conf).getOrCreate()


def path_for(spark: SparkSession, location: str) -> StorePath:
    """The location, with the credentials and security settings that this session has for it."""
    require_supported(spark)
    if not is_uri(location):
        return open_path(location)
    return open_path(location, store_settings(spark), partial(rename_over, spark))


def _launch_jvm(settings: Settings, given: dict[str, str], small: bool, list_classes: bool) -> None:
    java = shutil.which("java", path=f"{os.environ['JAVA_HOME']}/bin" if os.environ.get("JAVA_HOME") else None)
    if not java:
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
    classes = ClassArchive(java, _find_spark_home(), early)
    options = [f"-Dlog4j2.configurationFile={quiet}", *classes.options(list_classes)]
    if small:  # the JVM only reads the log and moves bytes, so a small log never repays its second compiler
        options.append("-XX:TieredStopAtLevel=1")
    early["spark.driver.extraJavaOptions"] = f"{shlex.join(options)} {given.get('spark.driver.extraJavaOptions', '')}"
    if _uses_delta(settings) and not _names_delta_jars(early):
        early["spark.jars.packages"] = ",".join(filter(None, [early.get("spark.jars.packages"), delta_package()]))
    SparkContext._ensure_initialized(conf=SparkConf(loadDefaults=False).setAll(list(early.items())))
    classes.make_at_exit(SparkContext._jvm)


def _is_small(log: str) -> bool:
    if not os.path.exists(log):  # a store, a table or a glob
        return False
    files = (file for file in chain([Path(log)], Path(log).rglob("*")) if file.is_file())
    return all(total < _SMALL_LOG_BYTES for total in accumulate(max(file.stat().st_size, 1 << 16) for file in files))


def _start_workers(spark: SparkSession) -> None:
    with suppress(Exception):  # the job meets any fault itself, and may have ended already
        spark.range(0, 1, 1, 1).mapInArrow(lambda batches: batches, "id long").collect()


def _uses_delta(settings: Settings) -> bool:
    log = settings.interactions
    tables = filter(None, [log.path, settings.items.path, settings.recommend.users, settings.recommend.eligible])
    return "delta" in (log.format, settings.output.format) or any(
        Path(table.removeprefix("file://"), "_delta_log").is_dir() for table in tables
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
