"""`cape show`: one user's list, read without Spark."""

from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from cape_spark.errors import InputError
from cape_spark.log.ids import as_type, flat
from cape_spark.recommending.titles import read_titles
from cape_spark.runs.browse import aligned
from cape_spark.runs.output import Output
from cape_spark.storage.parquet import read_table

_REASONS = {
    "beam": "found by the backbone",
    "cooccurrence": "added by co-occurrence",
    "best_seller": "a recent best-seller",
    "past": "the user had it before",
    "filler": "popular; recommend.max_per left room for it",
    "popular": "popular; the history has no item that is known",
}
_NUMBERS = ("score", "log_prob", "cooccurrence")


def describe_list(output: Output, user: str, run_id: str | None = None) -> str:
    """One user's list, with the reason for each item."""
    run = output.finished_run(run_id) if run_id else output.published_run("recommendations")
    if run is None or "recommendations" not in run.record.tables:
        raise InputError(f"{f'The run {run_id} has' if run_id else f'{output.root} has'} no published recommendations.")
    table = run.folder / "recommendations"
    id_type = flat(read_table(table, ["user_id"], ds.scalar(False))["user_id"]).type
    found = read_table(table, where=ds.field("user_id") == as_type(pa.array([user]), id_type)[0]).sort_by("rank")
    if not found:
        raise InputError(
            f"The run {run.record.run_id} has no list for the user {user!r}. Serve them its `popular` table."
        )
    titles, rows = read_titles(run, found), found.to_pylist()
    columns = {
        "rank": [str(row["rank"]) for row in rows],
        "item": [str(row["item_id"]) for row in rows],
        "title": [titles.get(row["item_id"], "") for row in rows],
        "segment": ["tail" if row["is_tail"] else "head" for row in rows],
        **{name: ["" if row[name] is None else f"{row[name]:.3f}" for row in rows] for name in _NUMBERS},
        "reason": [_reason(row, run.record.choices.lock_first, titles) for row in rows],
    }
    lines = zip(*([name, *cells] for name, cells in columns.items() if any(cells)), strict=True)
    return f"User {user}, run {run.record.run_id}\n{aligned(list(lines))}"


def _reason(row: dict[str, Any], locks_first: bool, titles: dict[object, str]) -> str:
    reason = _REASONS[row["source"]]
    if row["source"] == "beam" and row["rank"] == 1 and locks_first:
        reason = "the backbone's first item"
    elif row["source"] == "beam" and row["cooccurrence"] > 0:
        reason += ", lifted by co-occurrence"
    if (own := row.get("because")) is None:
        return reason
    named = f"{own} ({titles[own]})" if titles.get(own) else own
    return f"{reason} with {named}" if reason.endswith("co-occurrence") else f"{reason}; goes with {named}"
