"""What the sections of the settings are made of."""

import re
from datetime import date, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

# Anywhere in the text, since a URI of an unusual form may have been taken for a relative path.
_MAY_HOLD_A_SECRET = re.compile(r":/+[^/@]*:.*@|:/.*\?.*=|\bjdbc:|[;?&]\s*(password|pwd)\s*=", re.IGNORECASE)


def without_secrets(location: str) -> str:
    if _MAY_HOLD_A_SECRET.search(location):
        raise ValueError(
            "a URI may hold no password or query, since logs would show it, nor name a database; put credentials "
            "under [spark], and read a database through a table in Spark's catalog"
        )
    return location


Location = Annotated[str, Field(min_length=1), AfterValidator(without_secrets)]
"""A URI, or a path that is relative to the file that holds it."""
CATALOG = "table://"
"""What a location starts with if it names a table or a view in Spark's catalog."""
Share = Annotated[float, Field(ge=0, le=1)]
Moment = int | float | datetime | date
SplitName = Literal["last-two", "time", "given"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, hide_input_in_errors=True
    )
