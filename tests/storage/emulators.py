"""A server on loopback for each store that the docs name, holding an empty bucket `shop`. All keys are made up."""

import os
import re
import socket
import subprocess
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
import pytest
from pyarrow import fs

from cape_spark.storage.paths import open_path
from cape_spark.storage.stores.hdfs import Hdfs
from tests.jobs import free_port, wait_for
from tests.tools import program

SECRET = "not-for-the-logs"


@dataclass
class Emulator:
    uri: str
    hadoop: dict[str, str]

    def open(self, name):
        return open_path(f"{self.uri}/{name}", self.hadoop)


@contextmanager
def serving(folder, port, name, *words, **variables):
    def is_up():
        assert server.poll() is None, (folder / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    line = [program(name), *map(str, words)]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(line, cwd=folder, env=os.environ | variables, stdout=log, stderr=log)
    try:
        wait_for(is_up)
        yield
    finally:
        server.kill()
        server.wait()


def boto(service, hadoop):
    return boto3.Session("test", SECRET, region_name="us-east-1").client(
        service, endpoint_url=hadoop["fs.s3a.endpoint"]
    )


@contextmanager
def local(folder):
    yield Emulator(str(folder), {})


@contextmanager
def s3(folder):
    port = free_port()
    hadoop = {
        "fs.s3a.endpoint": f"http://127.0.0.1:{port}",
        "fs.s3a.endpoint.region": "us-east-1",
        "fs.s3a.access.key": "test",
        "fs.s3a.secret.key": SECRET,
        "fs.s3a.path.style.access": "true",
    }
    with serving(folder, port, "moto_server", "--host", "127.0.0.1", "--port", port):
        boto("s3", hadoop).create_bucket(Bucket="shop")
        yield Emulator("s3a://shop", hadoop)


def requests_to(folder):
    """The method and path of each request that `s3(folder)` has answered."""
    return re.findall(r"((?:GET|HEAD|PUT|POST|DELETE) /\S*) HTTP/", (folder / "server.log").read_text())


@contextmanager
def gcs(folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    (folder / "seed/shop").mkdir(parents=True)
    words = ("-scheme", "http", "-host", "127.0.0.1", "-port", port, "-external-url", url, "-backend", "memory")
    with serving(folder, port, "fake-gcs-server", *words, "-data", folder / "seed"):
        yield Emulator("gs://shop", {"fs.gs.storage.root.url": url, "fs.gs.auth.type": "UNAUTHENTICATED"})


@contextmanager
def azure(folder):
    port, key = free_port(), b64encode(SECRET.encode()).decode()
    words = ("--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence", "--skipApiVersionCheck")
    # On loopback a PUT's "100 Continue" and its answer can arrive together. Azure's client then loses the answer's
    # body, and waits seconds for it. Arrow gets such an answer at every delete, when it frees the deleted blob's lease.
    (folder / "no-body.js").write_text(
        "require('diagnostics_channel').subscribe('http.server.request.start', ({request, response}) => {"
        "if (request.url.includes('comp=lease')) response.write = () => response.removeHeader('content-type') })"
    )
    variables = {"AZURITE_ACCOUNTS": f"account:{key}", "NODE_OPTIONS": "--require ./no-body.js"}
    with serving(folder, port, "azurite-blob", *words, "--disableTelemetry", **variables):
        hadoop = {
            "fs.azure.abfs.endpoint": f"127.0.0.1:{port}",
            "fs.azure.always.use.https": "false",
            "fs.azure.account.key.account.dfs.core.windows.net": key,
        }
        emulator = Emulator("abfs://shop@account.dfs.core.windows.net", hadoop)
        emulator.open("").filesystem.create_dir("shop")
        yield emulator


class StandInHdfs(Hdfs):
    """There is no `libhdfs` to install. This is a local folder whose `move` deletes and then renames, as Arrow's does.

    The JVM finds the same files, since `viewfs://test/tmp` is mounted on `/tmp`.
    """

    @property
    def filesystem(self):
        return DeletingBeforeMoving()


class DeletingBeforeMoving(fs.LocalFileSystem):
    def move(self, source, target):
        Path(target).unlink(missing_ok=True)
        super().move(source, target)


@contextmanager
def hdfs(folder):
    top = f"/{folder.parts[1]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cape_spark.storage.paths.Hdfs", StandInHdfs)
        yield Emulator(f"viewfs://test{folder}", {f"fs.viewfs.mounttable.test.link.{top}": f"file://{top}"})


STORES = {store.__name__: store for store in (local, s3, gcs, azure, hdfs)}


@contextmanager
def given_to(spark, hadoop):
    """Spark hands a session's settings on to Hadoop."""
    for key, value in hadoop.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key in hadoop:
            spark.conf.unset(key)
