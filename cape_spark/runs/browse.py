"""`cape runs`, which reads an output folder without Spark."""

from collections.abc import Sequence

from cape_spark.runs.output import Output
from cape_spark.runs.record import Record


def describe_runs(output: Output) -> str:
    published = output.published_ids()

    def state(record: Record) -> str:
        if tables := [table for table, run_id in published.items() if run_id == record.run_id]:
            return f"published: {', '.join(tables)}"
        if not record.finished:
            return "unfinished"
        return f"failed a check: {' '.join(record.failed_checks)}" if record.failed_checks else "finished"

    rows = [
        (
            record.run_id,
            record.job,
            f"{record.started:%Y-%m-%d %H:%M:%S}",
            f"{record.counts.get('users', 0):,}",
            state(record),
        )
        for record in (run.record for run in output.runs())
    ]
    return (
        aligned([("run", "job", "started (UTC)", "users", "state"), *rows]) if rows else f"{output.root} has no runs."
    )


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
