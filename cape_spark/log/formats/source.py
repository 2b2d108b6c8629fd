"""What every reader is given."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from cape_spark.errors import InputError
from cape_spark.log.formats.folders import LogFile
from cape_spark.log.pins import LogPin
from cape_spark.settings.log import InteractionSettings
from cape_spark.spark.hadoop import load_paths

_MISSING_WORDS = ("NA", "N/A", "#N/A", "<NA>", "NULL", "null", "\\N", "nan", "NaN", "None")


@dataclass(frozen=True)
class LogSource:
    spark: SparkSession
    pin: LogPin
    settings: InteractionSettings
    wanted: Mapping[str, str]
    """The columns that it must have, by the key of the setting that names each."""
    keeps_all: bool = False
    """Whether its other columns matter, though no filter reads them."""

    @property
    def options(self) -> dict[str, str]:
        """For Spark's reader, which ignores the keys' case."""
        return {key.lower(): str(value) for key, value in self.settings.options.items()}

    @property
    def missing_words(self) -> list[str]:
        return ["", *([self.options["nullvalue"]] if "nullvalue" in self.options else _MISSING_WORDS)]

    @property
    def filters(self) -> str:
        return f"{self.settings.filter or ''}\n{self.settings.seen_filter or ''}"

    def filters_read(self, name: str) -> bool:
        return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self.filters, re.IGNORECASE) is not None

    def load(self, reader: DataFrameReader, files: Sequence[LogFile]) -> DataFrame:
        return load_paths(self.spark, reader.option("basePath", self.pin.source), (file.pattern for file in files))

    def name_of(self, file: LogFile) -> str:
        return file.uri.removeprefix(self.pin.source).lstrip("/")

    def only_file(self) -> LogFile:
        """For a log whose events are in the order of its rows."""
        if len(files := self.pin.files) != 1:
            found = f"{self.name_of(files[0])} and {self.name_of(files[1])} are two" if files else "a table has none"
            remedy = "." if self.pin.format == "sequences" else ", or a column of numbers in interactions.order."
            raise InputError(
                f"A log with no times takes its order from one file, and {found}. Name one in interactions.path{remedy}"
            )
        return files[0]
