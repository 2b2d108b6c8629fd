import subprocess
import sys

import pytest
from click.testing import CliRunner

from cape_spark.cli import JOBS, main
from cape_spark.settings.redaction import redact
from tests.jobs import ROOT, overrides_for, run_command, settings_for


def test_help_imports_nothing_heavy():
    code = "import sys, cape_spark.cli; print({'pyspark', 'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("job", JOBS)
def test_every_job_has_a_script_for_spark_submit(job):
    script = ROOT / "jobs" / f"{job.replace('-', '_')}.py"
    assert f"cape {job}" in subprocess.check_output([sys.executable, script, "--help"], text=True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["tables.topn=1"], "Did you mean tables.top_n"),
        ([], "needs backbone.path"),
        (["backbone.path=/m", "backbone.semantic_ids=/i.json"], "Set recommend.exclude_seen"),
    ],
)
def test_bad_settings_exit_with_2_before_spark_starts(overrides, message):
    result = CliRunner().invoke(
        main, ["refresh", "--set=interactions.path=log", *(f"--set={value}" for value in overrides)]
    )
    assert (result.exit_code, result.output.count("\n")) == (2, 1)
    assert message in result.output


@pytest.mark.parametrize("launcher", [("cape", "build-tables"), ("spark-submit", ROOT / "jobs/build_tables.py")])
def test_a_damaged_log_exits_with_2_and_no_stack(tmp_path, launcher):
    (tmp_path / "log.parquet").write_text("not Parquet at all")
    status, output = run_command(*launcher, overrides=overrides_for(tmp_path))
    assert (status, output.count("Error: Cannot read the log")) == (2, 1), output
    assert "\tat " not in output
    assert "Traceback" not in output


def test_gpu_scheduling_in_local_mode_is_refused_and_does_not_hang(tmp_path):
    words = ("spark-submit", "--conf", "spark.task.resource.gpu.amount=1", ROOT / "jobs/build_tables.py")
    status, output = run_command(*words, overrides=overrides_for(tmp_path))
    assert status == 2
    assert "would make local mode wait" in output


def test_without_java_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    status, output = run_command("cape", "build-tables", overrides=overrides_for(tmp_path))
    assert status == 2
    assert "apt-get install" in output


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql+psycopg://app:sesame@host/db",
        "s3a://app:se/sesame@bucket/log",
        "jdbc:postgresql://host/db?user=app&password=sesame",
        "jdbc:sqlserver://host;password=sesame",
        "jdbc:oracle:thin:app/sesame@host",
    ],
)
def test_a_path_with_a_password_is_refused_and_not_shown(uri):
    result = CliRunner().invoke(main, ["build-tables", f"--set=interactions.path={uri}"])
    assert (result.exit_code, "sesame" in result.output) == (2, False)
    assert "no password" in result.output
    assert "sesame" not in redact(f"Cannot open {uri} now", None)


def test_messages_hide_secrets(tmp_path):
    settings = settings_for(tmp_path, spark__hadoop__fs__s3a__secret__key="hunter2")
    message = redact("hunter2 fails at ftp://ann:sesame@host/log and https://host/log?sig=sesame", settings)
    assert message == "(hidden) fails at ftp://(hidden)@host/log and https://host/log?(hidden)"
