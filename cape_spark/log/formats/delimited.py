"""CSV and TSV files as people save them."""

import codecs
import csv
import io
import re
from functools import reduce
from operator import and_, or_

from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from cape_spark.errors import InputError
from cape_spark.log.formats.columns import bare, find_columns, quote_name, wanted_columns
from cape_spark.log.pins import LogFile, LogPin
from cape_spark.settings.log import InteractionSettings
from cape_spark.spark.hadoop import hadoop, hadoop_conf, hadoop_path

FOREIGN_HEADER = "_cape_foreign_header"
"""A column that marks the header of a later file whose columns differ from the first's."""

_HEAD_BYTES = 1 << 16
_SNIFFED_LINES = 50
_HINT = (
    " If the file has no header, name its columns in interactions.columns; if they ran together, set "
    "interactions.separator; if it is MiniOneRec's, set interactions.format."
)


def csv_reader(spark: SparkSession) -> DataFrameReader:
    """Doubled quotes as RFC 4180 has them, which is not Spark's default."""
    return spark.read.format("csv").options(escape='"', ignoreLeadingWhiteSpace=True, ignoreTrailingWhiteSpace=True)


def read_delimited(spark: SparkSession, pin: LogPin, settings: InteractionSettings) -> DataFrame:
    """The rows below the header. Ids and times stay text; other columns get a type only if a filter may read them."""
    options = {key.lower(): value for key, value in settings.options.items()}
    text = _first_lines(spark, pin.files[0], str(options.get("encoding", "utf-8")))
    separator = (
        settings.separator or str(options.pop("sep", "") or options.pop("delimiter", "")) or _sniff(text, pin, settings)
    )
    rows = [
        [cell.strip() for cell in row]
        for row in csv.reader(
            io.StringIO(text),
            delimiter=separator[0],
            quotechar=str(options.get("quote") or '"'),
            skipinitialspace=separator != " ",
        )
        if any(row)
    ]
    if not rows:
        raise InputError(f"The log at {settings.path} is empty.")
    top = [] if settings.columns else rows[: _header_place(rows, settings) + 1]
    header = settings.columns or top[-1]
    names = [re.sub(r"\s+", "_", name) or f"_c{place}" for place, name in enumerate(header)]
    names = [
        name if name.lower() not in map(str.lower, names[:place]) else f"{name}_{place}"
        for place, name in enumerate(names)
    ]
    places = {key: header.index(name) for key, name in find_columns(header, wanted_columns(settings), _HINT).items()}

    # Spark can split a file between tasks only if no field spans lines.
    spans_lines = any("\n" in cell for row in rows[:-1] for cell in row)
    reader = csv_reader(spark).options(basePath=pin.source, multiLine=spans_lines).options(**options)
    reader = reader.options(sep=separator, header=False, inferSchema=False)
    schema = StructType([StructField(name, StringType()) for name in names])
    frame = reader.schema(schema).load([file.pattern for file in pin.files])

    # Titles and headers are dropped by their content, since Spark cannot skip lines and every file may have them.
    cells = {place: F.coalesce(F.col(quote_name(names[place])), F.lit("")) for place in places.values()}
    cells |= {0: F.replace(cells[0], F.lit("\ufeff"))} if 0 in cells else {}
    is_top = [reduce(and_, (cell == (row[place:] or [""])[0] for place, cell in cells.items())) for row in top]
    is_blank = F.coalesce(*(F.col(quote_name(name)) for name in names)).isNull()
    frame = frame.where(~reduce(or_, is_top, is_blank))
    if settings.filter or settings.seen_filter:
        frame = _with_numbers(
            frame, [name for name in frame.columns if name not in {names[place] for place in places.values()}]
        )
    if top and len(pin.files) > 1:
        frame = frame.withColumn(FOREIGN_HEADER, cells[places["time"]].isin([name for name in header if name]))
    return frame


def _first_lines(spark: SparkSession, file: LogFile, encoding: str) -> str:
    filesystem, path = hadoop_path(spark, file.uri)
    codec = hadoop(spark).io.compress.CompressionCodecFactory(hadoop_conf(spark)).getCodec(path)
    stream = codec.createInputStream(filesystem.open(path)) if codec else filesystem.open(path)
    try:
        text = codecs.decode(bytes(stream.readNBytes(_HEAD_BYTES)), encoding, "replace")
    except LookupError:
        raise InputError(f"interactions.options.encoding: {encoding!r} is not an encoding.") from None
    finally:
        stream.close()
    if "\0" in text:
        raise InputError(f"{file.name} is not {encoding} text. Save it as UTF-8, or set interactions.options.encoding.")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def _sniff(text: str, pin: LogPin, settings: InteractionSettings) -> str:
    lines = [line for line in text.split("\n") if line.strip()][:_SNIFFED_LINES]
    headers = [line for line in lines if all(bare(name) in bare(line) for name in wanted_columns(settings).values())]
    try:
        return csv.Sniffer().sniff("\n".join(headers[:1] or lines), ",;\t|").delimiter
    except csv.Error:
        return "\t" if pin.format == "tsv" else ","  # the search for the columns then says what is wrong


def _header_place(rows: list[list[str]], settings: InteractionSettings) -> int:
    """The first row that names the most of the wanted columns; those above it are a title."""
    wanted = set(map(bare, wanted_columns(settings).values()))
    named = [len(wanted & set(map(bare, row))) for row in rows[:_SNIFFED_LINES]]
    return named.index(max(named))


def _with_numbers(frame: DataFrame, names: list[str]) -> DataFrame:
    """Makes numbers of the columns that hold only numbers: as text, `3.5 > 3` would fail and `"10" < "9"` hold."""
    if not names:
        return frame
    columns = [F.col(quote_name(name)) for name in names]
    is_number = (
        r"^[-+]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"  # neither `007` nor an id that a double would round
    )
    numeric = frame.select([F.bool_and(column.rlike(is_number)) for column in columns]).collect()[0]
    return frame.withColumns(
        {name: column.cast("double") for name, column, cast in zip(names, columns, numeric, strict=True) if cast}
    )
