"""The `cape` command. It imports a job only when that job runs, so `--help` and bad settings answer at once."""

import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cape_spark
from cape_spark.errors import BusyError, CheckError, InputError

if TYPE_CHECKING:
    from cape_spark.runs.output import Output
    from cape_spark.settings import Settings

JOBS = {
    "refresh": "The nightly job: build-tables, then recommend.",
    "build-tables": "Count the log into the item table and both co-occurrence tables.",
    "recommend": "Run CAPE for every user, on the newest tables.",
    "evaluate": "Hold events out, tune, measure, diagnose and compare.",
    "audit": "Measure what truncation costs, and advise an N.",
    "train": "Make semantic IDs and a TIGER backbone from the log.",
}
_MAKE_LISTS = ("refresh", "recommend", "evaluate")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cape-spark")
def main() -> None:
    """Win back a generative recommender's long tail with co-occurrence counts."""
    handler = logging.StreamHandler(sys.stderr)
    logger = logging.getLogger("cape_spark")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `--config` and `--set`, hands it the settings, and turns its errors into messages."""

    @click.option("--config", "files", multiple=True, metavar="FILE", help="A TOML file. Repeat it; later files win.")
    @click.option("--set", "overrides", multiple=True, metavar="SECTION.KEY=VALUE", help="Wins over all files.")
    @wraps(command)
    def run(files: tuple[str, ...], overrides: tuple[str, ...], **arguments: Any) -> None:
        no_log = () if click.get_current_context().command.name in JOBS else ("interactions.path=unused",)
        with _reporting():
            settings = cape_spark.load_settings(*files, overrides=(*no_log, *overrides))
        with _reporting(settings):
            command(settings, **arguments)

    return run


def _add_job(name: str, summary: str) -> None:
    @main.command(name, help=summary)
    @with_settings
    def job(settings: "Settings") -> None:
        if name in _MAKE_LISTS:
            settings.check_for_lists()
        find = partial(getattr, cape_spark, name.replace("-", "_"))
        with _spark(settings, find) as spark:
            find()(spark, settings)


for _name, _summary in JOBS.items():
    _add_job(_name, _summary)


@main.command()
@with_settings
def runs(settings: "Settings") -> None:
    """List the runs in output.path."""
    from cape_spark.runs.browse import describe_runs

    click.echo(describe_runs(_output(settings)))


@main.command()
@click.argument("user")
@click.option("--run", "run_id", help="A run's id; by default the published one.")
@with_settings
def show(settings: "Settings", user: str, run_id: str | None) -> None:
    """Show one user's list, with the reason for each item."""
    from cape_spark.recommending.show import describe_list

    click.echo(describe_list(_output(settings), user, run_id))


@main.command()
@click.argument("run_id")
@with_settings
def publish(settings: "Settings", run_id: str) -> None:
    """Publish any finished run, to promote it or to roll back."""
    with _spark(settings) as spark:
        cape_spark.publish(spark, settings, run_id)


@main.command()
@click.argument("folder", default="demo", type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path) -> None:
    """Make a log, train a small backbone on it and refresh, all in FOLDER."""
    from cape_spark.demo import demo

    with _reporting():
        demo(folder)


def submit(job: str) -> None:
    """The entry point of a `spark-submit` script."""
    main([job, *sys.argv[1:]], prog_name="cape")


@contextmanager
def _spark(settings: "Settings", import_job: Callable[[], Any] | None = None) -> Iterator[Any]:
    from cape_spark.spark.session import start_spark, start_spark_for_job

    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(name).disabled = True  # they would print each error again, with its Java stack
    with start_spark_for_job(settings, import_job) if import_job else start_spark(settings) as spark:
        yield spark


def _output(settings: "Settings") -> "Output":
    from cape_spark.runs.output import Output
    from cape_spark.storage.paths import open_path

    hadoop = {key.removeprefix("spark.hadoop."): value for key, value in settings.spark_conf().items()}
    return Output(open_path(settings.output.path, hadoop))


@contextmanager
def _reporting(settings: "Settings | None" = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        from cape_spark.settings.redaction import redact

        if isinstance(error, InputError | CheckError | BusyError):
            message = str(error)
        elif os.environ.get("CAPE_DEBUG"):
            message = traceback.format_exc()
        else:
            from cape_spark.spark.errors import first_line

            message = f"{first_line(error)}\nThe same command resumes the run. Set CAPE_DEBUG=1 to see the stack."
        click.echo(f"Error: {redact(message, settings)}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
