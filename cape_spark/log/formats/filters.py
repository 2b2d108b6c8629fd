"""`interactions.filter` and `seen_filter`, and the columns as they see them."""

import re
from collections.abc import Mapping
from datetime import datetime

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from cape_spark.errors import InputError
from cape_spark.log.formats.columns import MALFORMED, column_at, dotted, leaves, replace_column
from cape_spark.log.formats.source import LogSource
from cape_spark.log.formats.times import Times, as_timestamp
from cape_spark.log.formats.values import present, without_point
from cape_spark.settings.log import InteractionSettings
from cape_spark.spark.versions import try_cast

_EVENT_TIME = "event_time"
_OWN = "_cape_"
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
_CLOCK_CALL = (
    r"\b(?:(current_timestamp|current_date)\b(?:\s*\(\s*\))?|(now|curdate|localtimestamp|unix_timestamp)\s*\(\s*\))"
)
_CLOCK = re.compile(f"{_QUOTED}|{_CLOCK_CALL}", re.IGNORECASE)
_COMPARED = r"\s*(?:[<>=!]{1,3}|(?:not\s+)?(?:between\s|in\s*\())\s*"
_A_DATE = r"""(?:['"]\d{4}-\d|(?:date|timestamp|to_date|to_timestamp|date_sub|current_date|current_timestamp|now)\b)"""
# Neither `007` nor an id that a double would round; a decimal comma, unless it may set off thousands.
_NUMBER = r"^[-+]?((0|[1-9]\d{0,14})(\.\d*|,\d\d?)?|\.\d+)([eE][-+]?\d+)?$"


def reads_clock(settings: InteractionSettings) -> bool:
    """Whether the same log can give other events tomorrow."""
    return any(
        match.lastindex for sql in (settings.filter, settings.seen_filter) for match in _CLOCK.finditer(sql or "")
    )


def apply_filters(
    source: LogSource,
    frame: DataFrame,
    names: Mapping[str, str],
    values: Mapping[str, Column],
    times: Times | None,
    clock: datetime,
) -> tuple[DataFrame, dict[str, Column]]:
    """The rows that pass a filter, and `values` as columns of those, perhaps with `counted` and `seen`."""
    settings, own_columns = source.settings, [name for name in frame.columns if name != MALFORMED]
    # Under new names, as the filters see the log's own columns changed.
    frame = frame.withColumns({_OWN + key: column for key, column in values.items()})
    values = {key: F.col(_OWN + key) for key in values}
    frame = _as_filters_see_it(source, frame, own_columns, names)
    conditions = {"filter": settings.filter or "true", "seen_filter": settings.seen_filter}
    if times:
        time_name = dotted(names["time"])
        # A number stays one, unless it is compared with a date.
        dated = re.compile(rf"(?<![\w.`])`?{re.escape(time_name)}`?(?={_COMPARED}{_A_DATE})", re.IGNORECASE)
        conditions = {key: sql and dated.sub(_EVENT_TIME, sql) for key, sql in conditions.items()}
        if not times.are_dates and re.search(rf"\b{_EVENT_TIME}\b", str(conditions), re.IGNORECASE):
            raise InputError(
                f"A filter needs dates, and the numbers in {time_name} give only an order. Compare them as numbers, "
                'or set interactions.time_format if they are dates, as with "yyMMdd".'
            )
        if times.are_spelled:
            frame = replace_column(frame, names["time"], as_timestamp(values["time"]))
        frame = frame.withColumn(_EVENT_TIME, as_timestamp(values["time"]))

    def passes(key: str) -> Column:
        # A bad row that a filter cannot decide on is kept, so that it is reported and not lost.
        condition = F.coalesce(_condition(frame, key, conditions[key] or "", clock, own_columns), values["is_bad"])
        return (
            F.when(F.col(MALFORMED).isNotNull(), True).otherwise(condition) if MALFORMED in frame.columns else condition
        )

    if not settings.seen_filter:
        return frame.where(passes("filter")), values
    values |= {"counted": passes("filter"), "seen": passes("seen_filter")}
    return frame.where(values["counted"] | values["seen"]), values


def _as_filters_see_it(source: LogSource, frame: DataFrame, columns: list[str], names: Mapping[str, str]) -> DataFrame:
    """Words that stand for no value are null, unless a filter quotes them, and text that is all numbers is numeric."""
    words = [word for word in source.missing_words if not re.search(f"['\"]{re.escape(word)}['\"]", source.filters)]
    ids = {names.get(key) for key in ("user", "item", "sequence")}
    kinds = dict(leaves(frame.select(list(map(column_at, columns))).schema))
    is_text_format, untyped = source.pin.format in ("csv", "tsv", "jsonl"), []
    for name, kind in kinds.items():
        if not source.filters_read(dotted(name)) or frame.select(column := column_at(name)).schema[0].dataType != kind:
            continue
        is_text = isinstance(kind, T.StringType)
        if name in ids or is_text_format or not is_text:
            column = present(column, kind, words)
            frame = replace_column(frame, name, without_point(column) if is_text and name in ids else column)
        if is_text and is_text_format and name not in ids:
            untyped.append(name)
    return _with_numbers(source, frame, untyped, names.get("time")) if untyped else frame


def _with_numbers(source: LogSource, frame: DataFrame, names: list[str], time_name: str | None) -> DataFrame:
    """As text, `3.5 > 3` would fail and `"10" < "9"` hold."""

    def compared(name: str, value: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(dotted(name))}`?{_COMPARED}{value}", source.filters, re.IGNORECASE))

    if time_name in names:  # a time that is no number makes a bad row
        names = [name for name in names if name != time_name]
        if compared(time_name, r"[-+.\d]"):
            frame = replace_column(frame, time_name, try_cast(column_at(time_name), "decimal(38,9)"))
    if source.pin.format == "jsonl":
        names = [name for name in names if compared(name, r"[-+.\d]")]
    if not names:
        return frame
    whole = frame.where(F.col(MALFORMED).isNull()) if MALFORMED in frame.columns else frame
    odd = [F.when(~column.rlike(_NUMBER), column) for column in map(column_at, names)]
    found = whole.select([F.max(F.struct(try_cast(text, "double").isNull() & text.isNotNull(), text)) for text in odd])
    for name, example in zip(names, found.collect()[0], strict=True):
        is_word, text = example or (False, None)
        if text is None and not compared(name, r"""['"][^-+.\d]"""):
            frame = replace_column(frame, name, try_cast(F.translate(column_at(name), ",", "."), "double"))
        elif is_word and compared(name, r"[-+.\d]"):
            raise InputError(
                f"A filter compares {dotted(name)} with a number, but that column also holds {text!r}. Mend the log, "
                f"or write try_cast({dotted(name)} AS double) to take such values for missing."
            )
    return frame


def _condition(frame: DataFrame, key: str, sql: str, clock: datetime, columns: list[str]) -> Column:
    """The filter, with the run's clock in place of Spark's so that a retry picks the same events."""
    now = f"timestamp_seconds({int(clock.timestamp())})"
    values = {"current_date": f"date({now})", "curdate": f"date({now})", "unix_timestamp": f"unix_seconds({now})"}
    pinned = _CLOCK.sub(
        lambda match: values.get(match[match.lastindex].lower(), now) if match.lastindex else match[0], sql
    )
    try:
        frame.where(F.expr(pinned)).schema  # noqa: B018
    except AnalysisException as error:
        cause = re.split(r" ?Did you mean| ?SQLSTATE|; line \d|\n", str(error).strip())[0]
        known = dict.fromkeys([*columns[:40], *[_EVENT_TIME] * (_EVENT_TIME in frame.columns)])
        raise InputError(f"interactions.{key}: {cause} It can use: {', '.join(known)}.") from None
    return F.expr(pinned)
