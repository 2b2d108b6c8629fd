"""The small tables beside the log, such as `recommend.eligible`, in any format that a log may have."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from cape_spark.errors import InputError
from cape_spark.log.formats.bad_rows import describe, explain_rows, only_bad
from cape_spark.log.formats.columns import MALFORMED, bare, column_at, dotted, leaves
from cape_spark.log.formats.errors import ReadError
from cape_spark.log.formats.reading import read_frame
from cape_spark.log.formats.source import LogSource
from cape_spark.log.formats.values import clean_ids, present
from cape_spark.log.pins import LogPin, check_unchanged, pin_log
from cape_spark.settings.log import InteractionSettings
from cape_spark.spark.errors import blaming_the_log
from cape_spark.storage.fingerprints import fingerprint

_ATTRIBUTES = ("segment", "title")


def pin_side_table(spark: SparkSession, location: str, setting: str) -> LogPin:
    """Fixes the table's files or its Delta version. `setting` is the one that holds `location`, for messages."""
    with blaming(setting, location):
        return pin_log(spark, InteractionSettings(path=location), unnamed="parquet")


def read_side_table(spark: SparkSession, pin: LogPin, setting: str, id_column: str) -> DataFrame:
    """`id_column`, however the table spells it, and then all others under their `standard_names`.

    Ids are cleaned as the log's are, and rows that lack one are left out. Other values stay as they are, so a
    segment may be `NA`, and in CSV they are text. A malformed row or a damaged id is refused.
    """
    settings = InteractionSettings(path=pin.source)
    source = LogSource(spark, pin, settings, {id_column: id_column}, keeps_all=True)
    with blaming(setting, pin.source):
        check_unchanged(spark, pin)
        frame, names = read_frame(source)
        name = names[id_column]
        written = column_at(name), dict(leaves(frame.schema))[name], source.missing_words
        ids = clean_ids(*written, dotted(name))
        sound = {id_column: F.when(ids.isNotNull() | present(*written).isNull(), True)}
        if problems := explain_rows(only_bad(frame, describe(frame, sound, names)), settings):
            raise problems[0]
    others = [other for other in frame.columns if other not in (name, id_column, MALFORMED)]
    rows = frame.select(ids, *map(column_at, others)).toDF(*standard_names([id_column, *others], id_column))
    return rows.dropna(subset=[id_column])


def standard_names(names: Sequence[str], id_column: str) -> list[str]:
    """The names, with those that a run reads in its own spelling: `Item ID` is `item_id`, and `Segment` `segment`."""
    names = list(names)
    for wanted in (id_column, *_ATTRIBUTES):
        places = [place for place, name in enumerate(names) if bare(name) == bare(wanted)]
        if len(places) == 1:
            names[places[0]] = wanted
    return names


def fingerprint_rows(table: DataFrame) -> str:
    """Of the rows in any order, so it tells a view's change, and not that of a file that was only saved again."""
    hashes = F.xxhash64(F.to_json(F.struct("*"))).cast("decimal(38,0)")
    return fingerprint([table.schema.simpleString(), *table.select(F.count("*"), F.sum(hashes)).collect()[0]])


@contextmanager
def blaming(setting: str, location: str) -> Iterator[None]:
    try:
        with blaming_the_log(location, setting):
            yield
    except ReadError as error:
        raise InputError(f"{setting}: {error.cause}") from None
