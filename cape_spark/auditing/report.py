"""The page for `cape audit`."""

from collections.abc import Mapping, Sequence

from cape_spark.auditing.advice import GOALS, Advice, curve
from cape_spark.auditing.cuts import EXACT, PLAIN, TAIL_FIRST
from cape_spark.auditing.losses import EXPANSION_RECALL, GAIN_KEPT
from cape_spark.auditing.sizes import BANDS, Finding
from cape_spark.report.charts import Series, line_chart
from cape_spark.report.page import PageSection, PageTable, percent, render

_SIZES = {
    "user_entries": "U entries",
    "sequence_entries": "W entries",
    "user_rows_cut": "U rows cut",
    "user_mass_kept": "U mass kept",
    "sequence_mass_kept": "W mass kept",
    "lookup_microseconds": "Lookup, µs",
}
_EXPANSION = {
    EXPANSION_RECALL: "Expansion recall",
    "expansion_exact": "Expansion exact",
    "expansion_proved_exact": "Proved exact",
    "evidence_error": "Error in e",
}
_LISTS = {
    "top_ten_overlap": "Top ten overlap",
    "hit_rate": "HR@10",
    "tail_hit_rate": "Tail HR@10",
    GAIN_KEPT: "Tail gain kept",
}


def render_audit(
    findings: Sequence[Finding],
    metric: str,
    target: float,
    advice: Advice,
    facts: Mapping[str, object],
    notes: Sequence[str],
) -> str:
    by_band = {f"{EXPANSION_RECALL}/{band}": band.replace("_", " ").capitalize() for band in BANDS}
    estimated = " They are estimated from a stratified sample of rows." * any(row.estimated for row in findings)
    sections = [
        PageSection(
            "Quality against size",
            f"The share of {GOALS[metric]} that each cut keeps, with 95% intervals. Each point is labelled with its N, "
            "and the dashed line is audit.target.",
            chart=line_chart(
                [_series(findings, policy, metric) for policy in (PLAIN, TAIL_FIRST)],
                "U and W in memory, MB",
                f"Share of {GOALS[metric]}",
                _ticks(findings),
                log_x=True,
                y_mark=target,
            ),
        ),
        PageSection("Lists", "On the held-out test requests.", table=_table(findings, _LISTS, advice)),
        PageSection("Expansion", "Against the untruncated tables.", table=_table(findings, _EXPANSION, advice)),
        PageSection("Recall by popularity", "By the history's last item.", table=_table(findings, by_band, advice)),
        PageSection("Tables", f"Sizes are for the whole catalog.{estimated}", table=_table(findings, _SIZES, advice)),
    ]
    shown = [section for section in sections if section.table is None or section.table.rows]
    return render("Truncation audit", advice.verdict, advice.reason, shown, facts, notes)


def _megabytes(findings: Sequence[Finding], policy: str) -> list[float]:
    tables = (curve(findings, policy, f"{table}_bytes") for table in ("user", "sequence"))
    return [(user.value + sequence.value) / 1e6 for user, sequence in zip(*tables, strict=True)]


def _ticks(findings: Sequence[Finding]) -> list[float]:
    sizes = _megabytes(findings, PLAIN) + _megabytes(findings, TAIL_FIRST)
    ticks = [round(step * 10**power, 4) for power in range(-4, 8) for step in (1, 2, 5)]
    return [tick for tick in ticks if min(sizes) / 1.6 <= tick <= max(sizes) * 1.6]


def _series(findings: Sequence[Finding], policy: str, metric: str) -> Series:
    rows = curve(findings, policy, metric)
    values, lows, highs = ([getattr(row, name) for row in rows] for name in ("value", "low", "high"))
    return Series(
        policy, _megabytes(findings, policy)[: len(rows)], values, lows, highs, [str(row.top_n) for row in rows]
    )


def _table(findings: Sequence[Finding], columns: Mapping[str, str], advice: Advice) -> PageTable:
    found = {row[:3]: row for row in findings if row.metric in columns}
    order = ("backbone", PLAIN, TAIL_FIRST, EXACT)
    cuts = sorted({key[:2] for key in found}, key=lambda cut: (order.index(cut[0]), cut[1]))
    rows = [
        [policy, str(top_n or ""), *(_cell(found.get((policy, top_n, name))) for name in columns)]
        for policy, top_n in cuts
    ]
    return PageTable(
        ["Policy", "N", *columns.values()],
        rows,
        [place for place, cut in enumerate(cuts) if cut == (TAIL_FIRST, advice.top_n)],
    )


def _cell(row: Finding | None) -> str:
    if row is None:
        return ""
    if row.metric.endswith(("entries", "rows_cut", "microseconds")):
        return f"{'≈ ' * row.estimated}{row.value:,.0f}"
    digits = 2 if row.metric.endswith("hit_rate") else 1
    interval = (
        f"\n{percent(row.low, digits)} to {percent(row.high, digits)}"
        if row.low is not None and row.high is not None and row.low < row.high
        else ""
    )
    return percent(row.value, digits) + interval
