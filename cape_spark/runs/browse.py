"""`cape runs`, which reads an output folder without Spark."""

from collections.abc import Sequence

from cape_spark.runs.output import Output
from cape_spark.runs.record import Record


def describe_runs(output: Output) -> str:
    published, records = output.published_ids(), [run.record for run in output.runs()]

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
            f"{record.measures.lists:,}" if record.measures.lists else "",
            state(record),
        )
        for record in records
    ]
    others = {folder.name for folder in output.folders()} - {record.run_id for record in records}
    rows += [(name, "", "", "", "no run.json that this release can read; never pruned") for name in sorted(others)]
    if not rows:
        return f"{output.root} has no runs."
    damage = "\nlatest.json is damaged. The next job, or `cape publish`, writes it anew." * output.is_pointer_damaged()
    return aligned([("run", "job", "started (UTC)", "lists", "state"), *rows]) + damage


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
