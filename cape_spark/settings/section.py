"""What the sections of the settings are made of."""

import re
from datetime import date, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


def _without_secrets(location: str) -> str:
    if re.match(r"\w+://([^/@]*:[^@]*@|.*\?.*=)", location):
        raise ValueError("a URI may hold no password or query, since logs would show it; put credentials under [spark]")
    return location


Location = Annotated[str, Field(min_length=1), AfterValidator(_without_secrets)]
"""A URI, or a path that is relative to the file that holds it."""
Share = Annotated[float, Field(ge=0, le=1)]
Moment = int | float | datetime | date
SplitName = Literal["last-two", "time", "given"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, hide_input_in_errors=True
    )
