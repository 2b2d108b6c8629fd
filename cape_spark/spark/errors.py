"""Tells the failures that a bad log causes from those of the cluster."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, IllegalArgumentException, PySparkException, PythonException

from cape_spark.errors import InputError

# Spark wraps whatever stops a read, a lost connection too, in the same errors. Only the innermost cause tells.
_BAD_BYTES = re.compile(
    r"is not a Parquet file|footer is too large|the footer index is not within the file|"
    r"ZipException|ZstdIOException|TProtocolException|FAILED_TO_UNCOMPRESS|"
    r"ParquetDecodingException|SchemaColumnConvertNotSupportedException|UnsupportedFileSystemException|"
    r"EOFException: Unexpected end of (ZLIB )?input stream|not a gzip file|incorrect (header|data) check|"
    r"gzip stream (CRC|size) failure|invalid (distance|stored block|block type|code lengths)|"
    r"native zStandard library not available|Conflicting (directory structures|partition column names)"
)
_BAD_VALUES = re.compile(
    r"\[(CAST_\w+|DIVIDE_BY_ZERO|MALFORMED_\w+|CONFLICTING_\w+|[\w.]*DATETIME_PATTERN[\w.]*|"
    r"INVALID_PARAMETER_VALUE[\w.]*|CANNOT_PARSE\w+)\].*|TextParsingException: Length of parsed input.*"
)
_OUTAGE = re.compile(r"java\.net\.|TTransportException|HiveException|Python worker|PythonException")
_FILE = re.compile(r"(?:reading|footer for) file:? (?:\w+\{path=)?(\w+:/[^\s;]*[^\s;.])")


@contextmanager
def blaming_the_log(path: str, what: str = "the log") -> Iterator[None]:
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        # These come from planning a read, before any task has run.
        while_planning = isinstance(error, AnalysisException | IllegalArgumentException)
        if fault := input_fault(_causes(error), while_planning):
            raise InputError(f"Cannot read {what} at {path}: {fault}") from None
        raise


def input_fault(causes: list[str], while_planning: bool = False) -> str | None:
    """What is wrong with the input, if a retry would meet it again. `causes` run from the outermost error inwards."""
    text = "\n".join(causes)
    if _OUTAGE.search("\n".join(line for line in text.splitlines() if not line.startswith("\tat "))):
        return None
    if found := _BAD_VALUES.search(text):
        return found[0]
    if _BAD_BYTES.search(root := causes[-1].strip().partition("\n")[0]):
        file, cause = _FILE.search(text), root.partition(": ")[2] or root
        return f"{file[1]}: {cause}" if file and file[1] not in cause else cause
    return causes[0].strip().partition("\n")[0] if while_planning else None


def first_line(error: BaseException) -> str:
    """What went wrong, without the Java stack."""
    text = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    lines = text.strip().splitlines() or [type(error).__name__]
    return lines[-1] if isinstance(error, PythonException) else lines[0]


def _causes(error: Exception) -> list[str]:
    causes = list(getattr(error, "__notes__", [])) if isinstance(error, Py4JJavaError) else [str(error)]
    cause = getattr(error, "java_exception", None) or getattr(error, "_origin", None)
    while cause is not None:
        causes.append(cause.toString())
        cause = cause.getCause()
    return causes
