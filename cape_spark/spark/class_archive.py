"""Class-data sharing: the JVM maps Spark's 16,000 classes from one file, instead of unpacking and checking each.

A first job lists the classes that it loads. Once it has ended, a process of its own makes the archive, so nothing that
goes wrong there can reach a job. A JVM ignores an archive that does not fit it.
"""

import atexit
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from cape_spark.storage.fingerprints import fingerprint
from cape_spark.user_cache import cache_folder, remove_old

_RETRY_SECONDS = 3600
_MAKE = 'out=$1; shift; nice "$@" -XX:SharedArchiveFile="$out.$$" && mv -f "$out.$$" "$out"'


class ClassArchive:
    def __init__(self, java: str, spark_home: str, conf: dict[str, str]) -> None:
        installed = [Path(java).resolve(), *sorted(Path(spark_home).glob("jars/*"))]
        self._java, self._memory = java, conf["spark.driver.memory"]
        places = [os.environ.get(name) for name in ("SPARK_CONF_DIR", "HADOOP_CONF_DIR", "SPARK_DIST_CLASSPATH")]
        key = [[(file, file.stat().st_mtime) for file in installed], places, conf.get("spark.driver.extraClassPath")]
        self._folder = cache_folder("classes")
        self._name = fingerprint([*key, self._memory])
        self._listing: Path | None = None

    def options(self, list_classes: bool) -> list[str]:
        """For the JVM that is about to start. With `list_classes` it prepares an archive, if there is none."""
        if self._folder is None:
            return []
        if (archive := self._folder / f"{self._name}.jsa").exists():
            return [f"-XX:SharedArchiveFile={archive}", "-XX:+VerifySharedSpaces", "-Xlog:cds*=off"]
        if not list_classes:
            return []
        self._listing = self._folder / f"{uuid4().hex}.list"
        return [f"-XX:DumpLoadedClassList={self._listing}"]

    def make_at_exit(self, jvm: Any) -> None:
        if self._listing:
            atexit.register(self._make, self._listing, jvm.System.getProperty("java.class.path"))

    def _make(self, listing: Path, classpath: str) -> None:
        chosen = listing.with_name(f"{self._name}.list")
        with suppress(OSError):
            classes = listing.read_text()
            listing.unlink()
            was_tried = chosen.exists() and time.time() - chosen.stat().st_mtime < _RETRY_SECONDS
            if was_tried or "ArrowReader" not in classes:  # a command that ran no task has loaded too few
                return
            remove_old(listing.parent, "*")
            chosen.write_text(classes[: classes.rindex("\n") + 1])  # the JVM is still adding lines
            dump = [self._java, "-Xshare:dump", f"-Xmx{self._memory}", f"-XX:SharedClassListFile={chosen}"]
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            line = ["sh", "-c", _MAKE, "sh", chosen.with_suffix(".jsa"), *dump, "-cp", classpath]
            subprocess.Popen(line, cwd=listing.parent, start_new_session=True, **quiet)  # type: ignore[call-overload]
