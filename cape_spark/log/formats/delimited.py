"""CSV and TSV files as people save them."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from cape_spark.log.formats.columns import MALFORMED, bare, column_at, find_columns, untyped
from cape_spark.log.formats.errors import ReadError
from cape_spark.log.formats.folders import LogFile
from cape_spark.log.formats.merging import merge_parts
from cape_spark.log.formats.source import LogSource
from cape_spark.log.formats.text import encoding_of, read_heads

_SEPARATORS = (",", ";", "\t", "|", "::", " ")
_FIRST_ROWS = 50
_JOIN = "\x1f"
_HINT = (
    " If the file has no header, name its columns in interactions.columns; if they ran together, set "
    "interactions.separator; if it is MiniOneRec's, set interactions.format."
)


class _Layout(NamedTuple):
    header: tuple[str, ...]
    separator: str
    spans_lines: bool
    """Spark can split a file between tasks only if no field does."""


def read_delimited(source: LogSource, spans_lines: bool = False) -> DataFrame:
    """The rows below each file's header, as text, and `MALFORMED`."""
    groups: dict[_Layout, tuple[list[LogFile], set[tuple[str, ...]]]] = {}
    for file, head in zip(source.pin.files, read_heads(source, source.pin.files), strict=True):
        if found := _layout_of(head, source):
            files, top_rows = groups.setdefault(found[0], ([], set()))
            files.append(file)
            top_rows.update(found[1])
    if not groups:
        raise ReadError(f"{source.settings.path} is empty.")
    spans_lines |= encoding_of(source).is_wide
    parts = {
        files[0]: _read(source, files, layout._replace(spans_lines=layout.spans_lines or spans_lines), top_rows)
        for layout, (files, top_rows) in groups.items()
    }
    return merge_parts(source, parts, _HINT)


def _layout_of(head: str, source: LogSource) -> tuple[_Layout, list[tuple[str, ...]]] | None:
    """The layout, and the rows down to the header. Those above the header are a title."""
    options, columns = source.options, source.settings.columns
    quote, wanted = options.get("quote", '"'), set(map(bare, source.wanted.values()))
    given = source.settings.separator or options.get("sep") or options.get("delimiter")
    best = None
    for separator in [given.replace("\\t", "\t")] if given else _SEPARATORS:
        if not (rows := list(islice(_rows(head, separator, quote), _FIRST_ROWS))):
            return None
        if columns:
            place, fit = 0, sum(len(row) == len(columns) for row in rows) / len(rows)
        else:
            place, fit = _header_place(rows, wanted)
        score = fit, len(rows[place]) * (separator != " ")
        if best is None or score > best[0]:
            best = score, separator, rows, place
        if fit == 1:
            break
    assert best
    _, separator, rows, place = best
    top_rows, body = ([tuple(columns)], rows) if columns else (rows[: place + 1], rows[place + 1 :])
    header = _as_wide_as(top_rows[-1], body)
    spans_lines = bool(quote) and quote in head and _spans_lines(head, separator, quote, len(header), len(top_rows))
    return _Layout(header, separator, spans_lines), top_rows


def _rows(text: str, separator: str, quote: str) -> Iterator[tuple[str, ...]]:
    if len(separator) > 1:
        text, separator = text.replace(separator, _JOIN), _JOIN
    rows = csv.reader(
        io.StringIO(text), delimiter=separator, quotechar=quote or "\0", skipinitialspace=separator != " "
    )
    return filter(any, (tuple(map(str.strip, row)) for row in rows))


def _header_place(rows: list[tuple[str, ...]], wanted: set[str]) -> tuple[int, float]:
    """The first row that names the most of the wanted columns, and the share of them that it names."""
    shares: list[float] = []
    for row in rows:
        shares.append(len(wanted.intersection(map(bare, row))) / len(wanted))
        if shares[-1] == 1:
            break
    return shares.index(max(shares)), max(shares)


def _as_wide_as(header: tuple[str, ...], body: list[tuple[str, ...]]) -> tuple[str, ...]:
    """Some programs end the header with a separator, or every row, and not both."""
    widths = {len(row) for row in body}
    if len(widths) == 1 and not any(header[(width := widths.pop()) :]) and not any(any(r[len(header) :]) for r in body):
        return (header + ("",) * width)[:width]
    return header


def _spans_lines(head: str, separator: str, quote: str, width: int, top_rows: int) -> bool:
    """Whether a field does. If every line is a whole row by itself, two stray quotes only look like such a field."""
    lines = [line for line in head.split("\n") if line.strip()][top_rows - 1 :]
    if all(line.count(separator) >= width - 1 for line in lines):
        return False
    return any(len(row) == width and "\n" in "".join(row) for row in _rows(head, separator, quote))


def _read(source: LogSource, files: list[LogFile], layout: _Layout, top_rows: set[tuple[str, ...]]) -> DataFrame:
    found = find_columns(layout.header, source.wanted, source.name_of(files[0]), _HINT)
    places = {key: layout.header.index(name) for key, name in found.items()}
    names: list[str] = []
    for place, name in enumerate(layout.header):
        name = re.sub(r"\s+", "_", untyped(name)) or f"_c{place}"
        names.append(f"{name}_{place}" if name.lower() in map(str.lower, names) else name)

    # Doubled quotes as RFC 4180 has them, which is not Spark's default.
    options = {"escape": '"', "ignoreleadingwhitespace": "true", "ignoretrailingwhitespace": "true"}
    options |= {"multiline": str(layout.spans_lines)} | source.options
    options |= {"sep": layout.separator, "header": "false", "encoding": encoding_of(source).java}
    reader = source.spark.read.format("csv").options(**options, columnNameOfCorruptRecord=MALFORMED)
    frame = source.load(reader.schema(StructType([StructField(n, StringType()) for n in (*names, MALFORMED)])), files)

    cells, text = [column_at(name) for name in names], F.col(MALFORMED)
    lines = None
    if options["multiline"].lower() == "true":
        # Only here does Spark leave a byte-order mark in place.
        cells[0] = F.nullif(F.regexp_replace(cells[0], '^\ufeff(?:"(.*)"$)?', "$1"), F.lit(""))
        joined = F.array_join(F.array(*cells), layout.separator, "")
        text = F.coalesce(text, F.when(joined.rlike(_swallowed_row(layout, places.get("time"))), joined))
        lines = F.split(F.regexp_replace(text, r"^\s+|\s+$", ""), r"[\r\n]+")

    # Titles and headers are dropped by their content, since Spark cannot skip lines and every file may have them.
    telling = sorted({0, *places.values()})
    tops = [[(row[place:] or [""])[0] for place in telling] for row in top_rows]
    keys = [F.coalesce(cells[place], F.lit("")) for place in telling]
    is_top = keys[0].isin({top[0] for top in tops}) & F.concat_ws(_JOIN, *keys).isin(set(map(_JOIN.join, tops)))
    frame = frame.where(~is_top & F.coalesce(*cells).isNotNull())
    if lines is not None:  # each swallowed line is a bad row
        frame = frame.withColumns({names[0]: cells[0], MALFORMED: lines})
        frame = frame.withColumn(MALFORMED, F.explode_outer(MALFORMED))
    return frame.withColumn(MALFORMED, _with_file_name(F.col(MALFORMED)))


def _swallowed_row(layout: _Layout, time_place: int | None) -> str:
    """Matches a record whose first line, and a later one, each look like a whole row: enough fields, and a time."""
    separator = re.escape(layout.separator)
    field = rf"(?:(?!{separator}).)*"
    row = rf"(?=(?:{field}{separator}){{{len(layout.header) - 1}}})"
    if time_place is not None:
        row += rf'(?:{field}{separator}){{{time_place}}}[ "]*(?:\d[-/.\d]{{3}}|\d+"?(?:{separator}|$)|\d* ?\w+\.? \d)'
    return rf"(?m)\A(?=.*[\r\n]){row}(?s:.*?)[\r\n]{row}"


def _with_file_name(text: Column) -> Column:
    return F.when(text.isNotNull(), F.concat(F.substring_index(F.input_file_name(), "/", -1), F.lit(" at "), text))
