"""Keeps credentials out of run records and messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cape_spark.errors import InputError
from cape_spark.settings import Settings

HIDDEN = "(hidden)"
_SECRET_KEY = re.compile(r"secret|passw|token|credential|auth|[._]key|sas", re.IGNORECASE)
_URI_SECRET = re.compile(
    r"(?<=\bjdbc:)\S+|(?:(?<=://)|(?<=:/))[^/@\s]*:\S*(?=@)|(?<=\?)\S*=\S*|(?:(?<=password=)|(?<=pwd=))\S+",
    re.IGNORECASE,
)


def public_settings(settings: Settings) -> dict[str, Any]:
    """Any value that is passed on to Spark could hold a secret, so of those only the keys are given."""
    public = settings.model_dump(mode="json")
    public["spark"] = dict.fromkeys(settings.spark, HIDDEN)
    public["interactions"]["options"] = dict.fromkeys(settings.interactions.options, HIDDEN)
    return public


def redact(text: str, settings: Settings | None) -> str:
    for key, value in (settings.spark | settings.interactions.options).items() if settings else ():
        if _SECRET_KEY.search(key) and isinstance(value, str) and len(value) > 3:
            text = text.replace(value, HIDDEN)
    return _URI_SECRET.sub(HIDDEN, text)


@contextmanager
def redacting(settings: Settings) -> Iterator[None]:
    """For callers in Python, as a message may quote what Spark said."""
    try:
        yield
    except InputError as error:
        error.args = (redact(str(error), settings),)
        raise
