"""spark-submit against a real standalone master with two workers, each of which claims one made-up GPU."""

import json
import signal
import subprocess
import sys
import sysconfig
import zipfile
from contextlib import suppress

import psutil
import pytest

from cape_spark import refresh
from cape_spark.runs.output import Output
from cape_spark.storage.paths import open_path
from tests.jobs import (
    ROOT,
    command,
    environment,
    free_port,
    lists_of,
    overrides_for,
    random_sequences,
    settings_for,
    wait_for,
    write_shop,
)

GPUS = ("--conf", "spark.executor.resource.gpu.amount=1", "--conf", "spark.task.resource.gpu.amount=1")


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def processes_of(worker):
    return psutil.Process(worker.pid).children(recursive=True)


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The start of a spark-submit line, and the workers' processes."""
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    master = f"spark://127.0.0.1:{port}"

    def start(name, *words, options=""):
        line = command("spark-class", *words, "--host", "127.0.0.1", "--webui-port", free_port())
        (node := folder / f"{name}-files").mkdir()
        variables = environment() | {"SPARK_WORKER_OPTS": options, "SPARK_DAEMON_MEMORY": "512m", "TMPDIR": str(node)}
        with (folder / name).open("w") as log:
            return subprocess.Popen(line, env=variables, stdout=log, stderr=log)

    daemons = [start("master", "org.apache.spark.deploy.master.Master", "--port", port)]
    try:
        wait_for(lambda: "ALIVE" in (folder / "master").read_text())
        for address in ("4", "7"):
            found = json.dumps({"name": "gpu", "addresses": [address]})
            discovery = script(folder / f"discover-{address}", f"echo '{found}'")
            options = f"-Dspark.worker.resource.gpu.amount=1 -Dspark.worker.resource.gpu.discoveryScript={discovery}"
            words = (
                "org.apache.spark.deploy.worker.Worker",
                master,
                "--cores",
                1,
                "--memory",
                "1g",
                "--work-dir",
                folder / address,
            )
            daemons.append(start(f"worker-{address}", *words, options=options))
        wait_for(lambda: (folder / "master").read_text().count("Registering worker") == 2)

        # With -S the executors find the dependencies but not this checkout, so the package must arrive by --py-files.
        libraries = sysconfig.get_path("purelib")
        python = script(folder / "python", f'PYTHONPATH="$PYTHONPATH:{libraries}" exec {sys.executable} -S "$@"')
        with zipfile.ZipFile(folder / "cape_spark.zip", "w") as package:
            for file in set((ROOT / "cape_spark").rglob("*.*")) - set((ROOT / "cape_spark").rglob("__pycache__/*")):
                package.write(file, file.relative_to(ROOT))
        pythons = (
            "--conf",
            f"spark.pyspark.python={python}",
            "--conf",
            f"spark.pyspark.driver.python={sys.executable}",
        )
        yield ("spark-submit", "--master", master, "--py-files", folder / "cape_spark.zip", *pythons), daemons[1:]
    finally:
        for daemon in daemons[::-1]:
            daemon.terminate()
            daemon.wait()


def test_refresh_on_separate_executors_survives_losing_one(spark, cluster, tmp_path):
    submit, workers = cluster
    shop = write_shop(tmp_path, random_sequences(users=300))
    given = shop | {"recommend__users_per_task": 5, "tables__events_per_task": 1000, "backbone__device": "cpu"}
    # With no cache.path, each worker keeps a cache of its own, as a node would.
    overrides = [value for value in overrides_for(tmp_path, **given) if not value.startswith("cache.")]
    line = command(*submit, *GPUS, ROOT / "jobs/refresh.py", overrides=overrides)
    driver = subprocess.Popen(line, env=environment())

    def wait_for_chunks(more):
        wanted = len(list(tmp_path.glob("out/runs/*/_work/receipts/*"))) + more
        wait_for(lambda: len(list(tmp_path.glob("out/runs/*/_work/receipts/*"))) >= wanted or driver.poll() is not None)

    try:
        wait_for_chunks(1)
        # While the second executor's task stands still, the first surely finishes some before it dies.
        paused = [process for process in processes_of(workers[1]) if process.name() != "java"]
        send(paused, signal.SIGSTOP)
        try:
            wait_for_chunks(5)
            send(processes_of(workers[0]), signal.SIGKILL)
        finally:
            send(paused, signal.SIGCONT)
        assert not (tmp_path / "out/latest.json").exists()
        assert driver.wait(900) == 0
    finally:
        driver.kill()

    run = Output(open_path(tmp_path / "out")).published_run("recommendations")
    assert lists_of(run) == lists_of(refresh(spark, settings_for(tmp_path, **shop, output__path=tmp_path / "local")))
    used = run.record.counts["workers"]
    assert {worker["gpu_address"] for worker in used} == {"4", "7"}
    assert len({worker["process"] for worker in used}) == len(used), "a worker loaded the model twice"
