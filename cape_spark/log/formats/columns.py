"""Finds the columns that the settings name, however a file spells them."""

import re
from collections.abc import Mapping, Sequence

from cape_spark.errors import InputError
from cape_spark.settings.log import InteractionSettings


def wanted_columns(settings: InteractionSettings) -> dict[str, str]:
    """By the setting's key: `user`, `item`, `time` and perhaps `order` and `sequence`."""
    return {key: name for key in ("user", "item", "time", "order", "sequence") if (name := getattr(settings, key))}


def bare(name: str) -> str:
    """`User ID`, `userId` and `user_id` are one name."""
    return re.sub(r"[\W_]", "", name).casefold()


def find_columns(names: Sequence[str], columns: Mapping[str, str], hint: str = "") -> dict[str, str]:
    """The log's own name for each of these columns, by the key of the setting that names it."""
    found = {}
    for key, wanted in columns.items():
        matches = [name for name in names if name == wanted] or [name for name in names if bare(name) == bare(wanted)]
        if len(matches) != 1:
            problem = "has more than one column" if matches else "has no column"
            raise InputError(
                f"The log {problem} {wanted!r}: check interactions.{key}. It has: {', '.join(names[:40])}.{hint}"
            )
        found[key] = matches[0]
    if found["user"] == found["item"]:
        raise InputError("interactions.user and interactions.item name the same column.")
    return found


def quote_name(name: str) -> str:
    """A name as Spark SQL takes it literally."""
    return "`" + name.replace("`", "``") + "`"
