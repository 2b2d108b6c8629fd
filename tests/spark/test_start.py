"""What makes a small job start quickly."""

import os
import shutil
import subprocess

from cape_spark.spark.class_archive import ClassArchive
from cape_spark.spark.session import _is_small
from tests.jobs import wait_for


def test_a_job_that_ran_tasks_leaves_an_archive_that_the_next_jvm_maps_unless_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    java = shutil.which("java", path=f"{os.environ.get('JAVA_HOME')}/bin:{os.environ['PATH']}")

    def archive():
        return ClassArchive(java, str(tmp_path), {"spark.driver.memory": "128m"})

    def start(archive):
        return subprocess.run(
            [java, *archive.options(True), "-version"], capture_output=True, text=True, check=True
        ).stderr

    start(idle := archive())
    idle._make(idle._listing, "")
    assert not list(tmp_path.glob("**/classes/*"))

    start(busy := archive())
    with busy._listing.open("a") as listing:
        listing.write("# ArrowReader\nhalf/a/li")
    busy._make(busy._listing, "")
    (made,) = wait_for(lambda: list(tmp_path.glob("**/*.jsa")), 120)
    assert f"-XX:SharedArchiveFile={made}" in archive().options(True)
    assert "sharing" in start(archive())

    content = made.read_bytes()
    made.unlink()
    made.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    assert "sharing" not in start(archive())


def test_only_a_local_log_of_few_small_files_counts_as_small(tmp_path):
    (tmp_path / "day=1").mkdir()
    (file := tmp_path / "day=1/log.csv").write_text("a")
    assert [_is_small(str(path)) for path in (file, tmp_path, tmp_path / "*", "s3a://shop")] == [
        True,
        True,
        False,
        False,
    ]
    os.truncate(file, 1 << 30)
    assert not _is_small(str(tmp_path))
