"""Tells the failures that a bad log causes from those of the cluster."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, IllegalArgumentException, PySparkException, PythonException

from cape_spark.errors import InputError

_BAD_DATA = re.compile(
    r"\[(CANNOT_READ_FILE_FOOTER|FAILED_READ_FILE\.(CANNOT_READ_FILE_FOOTER|PARQUET_COLUMN_DATA_TYPE_MISMATCH)|CAST_\w+|"
    r"DIVIDE_BY_ZERO|MALFORMED_\w+|CONFLICTING_\w+|\w*DATETIME_PATTERN[\w.]*|INVALID_PARAMETER_VALUE[\w.]*|CANNOT_PARSE\w+)\].*|"
    r"(EOFException|ZipException|ParquetDecodingException|TextParsingException|IOException: not a gzip).*"
)


@contextmanager
def blaming_the_log(path: str) -> Iterator[None]:
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        text = str(error)
        if found := _BAD_DATA.search(text):
            raise InputError(f"Cannot read the log at {path}: {found[0]}") from None
        # These come from planning a read, before any task has run.
        if isinstance(error, AnalysisException | IllegalArgumentException) or "UnsupportedFileSystemException" in text:
            raise InputError(f"Cannot read the log at {path}: {first_line(error)}") from None
        raise


def first_line(error: BaseException) -> str:
    """What went wrong, without the Java stack."""
    text = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    lines = text.strip().splitlines() or [type(error).__name__]
    return lines[-1] if isinstance(error, PythonException) else lines[0]
