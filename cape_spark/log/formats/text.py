"""Text files in the encoding that the settings name: their first lines for the driver, and all for Spark."""

import codecs
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cape_spark.errors import InputError
from cape_spark.log.formats.errors import ReadError
from cape_spark.log.formats.folders import LogFile
from cape_spark.log.formats.source import LogSource
from cape_spark.spark.hadoop import hadoop, hadoop_conf, hadoop_path, in_threads, jvm

HEAD_BYTES = 1 << 16
_HEADS_AT_ONCE = 1024
_PLAIN = (".csv", ".tsv")


class Encoding(NamedTuple):
    python: str
    java: str

    @property
    def is_wide(self) -> bool:
        """Whether Spark must decode the file before it can find the lines."""
        return self.python.startswith(("utf-16", "utf-32"))


def encoding_of(source: LogSource) -> Encoding:
    given = source.options.get("encoding") or source.options.get("charset") or "utf-8"
    try:
        python = codecs.lookup(given).name.removesuffix("-sig")
    except LookupError:
        python = ""
    # Java drops the last hyphen of Python's `utf-16-le` and `mac-roman`.
    for java in (python, "".join(python.rsplit("-", 1))) if python else ():
        if java == "utf-8" or jvm(source.spark).java.nio.charset.Charset.isSupported(java):
            return Encoding(python, java)
    raise InputError(f"interactions.options.encoding: {given!r} is not an encoding that Python and Java both know.")


def read_heads(source: LogSource, files: Sequence[LogFile]) -> Iterator[str]:
    """Each file's first whole lines."""
    spark, encoding = source.spark, encoding_of(source).python
    filesystem, to_path = hadoop_path(spark, files[0].uri)[0], hadoop(spark).fs.Path
    compressions = hadoop(spark).io.compress.CompressionCodecFactory(hadoop_conf(spark))

    def is_at_hand(file: LogFile) -> bool:
        return file.uri.startswith("file:") and file.name.endswith(_PLAIN)

    def read(file: LogFile) -> bytes:
        if is_at_hand(file):
            with open(file.uri.removeprefix("file:"), "rb") as local:
                return local.read(HEAD_BYTES)
        stream = filesystem.open(path := to_path(file.uri))
        try:
            if file.name.endswith((".zst", ".zstd")):  # Hadoop's own codec needs a native library
                stream = jvm(spark).com.github.luben.zstd.ZstdInputStream(stream)
            elif codec := compressions.getCodec(path):
                stream = codec.createInputStream(stream)
            return bytes(stream.readNBytes(HEAD_BYTES))
        finally:
            stream.close()

    for start in range(0, len(files), _HEADS_AT_ONCE):
        some = files[start : start + _HEADS_AT_ONCE]
        for file, head in zip(some, in_threads(read, some), strict=True):
            text = head.decode(encoding, "replace")
            if head.startswith(b"PK\3\4"):
                raise ReadError(f"{file.name} is a zip archive or a workbook. Unpack it, or save it as CSV.")
            if text.count("\0") * 20 > len(text):  # one may stray into a title
                raise ReadError(
                    f"{file.name} is not {encoding} text. Save it as UTF-8.",
                    'Or set interactions.options.encoding: what Windows calls Unicode is "utf-16".',
                )
            text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
            yield text if len(head) < HEAD_BYTES else text.rpartition("\n")[0] or text


def read_lines(source: LogSource, files: Sequence[LogFile]) -> DataFrame:
    """As `value`. Spark's text reader knows only UTF-8, so this is its CSV reader with nothing to split at."""
    encoding = encoding_of(source)
    reader = source.spark.read.format("csv").schema("value string")
    reader = reader.options(sep="\x1f", quote="", encoding=encoding.java, multiLine=encoding.is_wide)
    return source.load(reader, files).select(F.replace(F.col("value"), F.lit("\ufeff")).alias("value"))
