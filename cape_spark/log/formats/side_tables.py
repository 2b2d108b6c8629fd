"""The small tables beside the log, such as `recommend.eligible`, in any format that a log may have."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from cape_spark.errors import InputError
from cape_spark.log.formats.bad_rows import describe, explain_rows, only_bad
from cape_spark.log.formats.columns import MALFORMED, column_at, dotted, leaves
from cape_spark.log.formats.errors import ReadError
from cape_spark.log.formats.reading import read_frame
from cape_spark.log.formats.source import LogSource
from cape_spark.log.formats.values import clean_ids, present
from cape_spark.log.pins import LogPin, check_unchanged, pin_log
from cape_spark.settings.log import InteractionSettings
from cape_spark.spark.errors import blaming_the_log
from cape_spark.storage.fingerprints import fingerprint

CATALOG = "table://"
"""What a location starts with if it names a table or a view in Spark's catalog."""


def pin_side_table(spark: SparkSession, location: str, setting: str) -> LogPin:
    """Fixes the table's files or its Delta version. `setting` is the one that holds `location`, for messages."""
    is_table = location.startswith(CATALOG)
    settings = InteractionSettings(path=location.removeprefix(CATALOG), format="table" if is_table else None)
    with _blaming(setting, location):
        return pin_log(spark, settings, unnamed="parquet")


def read_side_table(
    spark: SparkSession, pin: LogPin, setting: str, ids: Sequence[str], required: Sequence[str] = ()
) -> DataFrame:
    """The columns `ids` and `required`, under these names however the table spells them, and then all others.

    Ids are cleaned as the log's are, and rows that lack one are left out. Other values stay as they are, so a
    segment may be `NA`, and in CSV they are text. A malformed row or a damaged id is refused.
    """
    settings = InteractionSettings(path=pin.source)
    source = LogSource(spark, pin, settings, {name: name for name in (*ids, *required)}, keeps_all=True)
    with _blaming(setting, pin.source):
        check_unchanged(spark, pin)
        frame, names = read_frame(source)
        kinds, words = dict(leaves(frame.schema)), source.missing_words
        written = {key: (column_at(names[key]), kinds[names[key]], words) for key in ids}
        cleaned = {key: clean_ids(*column, dotted(names[key])) for key, column in written.items()}
        sound = {key: F.when(cleaned[key].isNotNull() | present(*written[key]).isNull(), True) for key in ids}
        if problems := explain_rows(only_bad(frame, describe(frame, sound, names)), settings):
            raise problems[0]
    others = [name for name in frame.columns if name not in (*names.values(), *names, MALFORMED)]
    columns = [cleaned.get(key, column_at(name)).alias(key) for key, name in names.items()]
    return frame.select(*columns, *map(column_at, others)).dropna(subset=list(ids))


def fingerprint_rows(table: DataFrame) -> str:
    """Of the rows in any order, so it tells a view's change, and not that of a file that was only saved again."""
    hashes = F.xxhash64(F.to_json(F.struct("*"))).cast("decimal(38,0)")
    return fingerprint([table.schema.simpleString(), *table.select(F.count("*"), F.sum(hashes)).collect()[0]])


@contextmanager
def _blaming(setting: str, location: str) -> Iterator[None]:
    try:
        with blaming_the_log(location, setting):
            yield
    except ReadError as error:
        raise InputError(f"{setting}: {error.cause}") from None
