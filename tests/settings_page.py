"""Writes docs/settings.md from the declarations: python -m tests.settings_page"""

import json
from typing import Literal, get_args, get_origin

from cape_spark.settings.loading import SECTIONS
from tests.jobs import ROOT

PAGE = ROOT / "docs/settings.md"
OPENING = """\
# Settings

Settings are TOML, checked before Spark starts, and shown here with their defaults and ranges. Later `--config` files
win, and `--set section.key=value` wins over all. A path is relative to the file that holds it, or else to the working
folder. An unknown key is an error that suggests the nearest. `python -m tests.settings_page` writes this page.
"""
CLOSING = """
## [spark]

Passed to Spark, as in `"spark.driver.memory" = "8g"`. What `spark-submit` sets wins; in Python, set these where you
make the session. Spark logs only errors, and nothing in local mode, unless you set `spark.log.level`.

A job runs in a clone of its session, with the same temporary views and functions. There the time zone is
`interactions.time_zone`, ANSI mode is on, no corrupt or missing file is ignored, and parsing follows
`cape_spark/spark/job_settings.py`, which only `[spark]` overrides.
"""


def allowed(field):
    kinds = get_args(field.annotation) if get_origin(field.annotation) is not Literal else [field.annotation]
    if choices := [value for kind in kinds if get_origin(kind) is Literal for value in get_args(kind)]:
        named = [f"`{value}`" for value in choices] + ["a list"] * (list[str] in kinds)
        return "" if all(name in field.description for name in named) else ", ".join(named)
    signs = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
    limits = {
        sign: getattr(limit, name) for limit in field.metadata for name, sign in signs.items() if hasattr(limit, name)
    }
    if limits.keys() == {"≥", "≤"}:
        return f"{limits['≥']:,}\N{EN DASH}{limits['≤']:,}"
    return ", ".join(f"{sign}{limit:,}" for sign, limit in limits.items())


def render():
    lines = [OPENING]
    for name, section in SECTIONS.items():
        lines += [f"## [{name}]\n"]
        for key, field in section.model_fields.items():
            default = "" if field.is_required() or field.default in (None, {}) else f"={json.dumps(field.default)}"
            values = "required" if field.is_required() else allowed(field)
            lines.append(f"- `{key}{default}`{f' ({values})' * bool(values)}: {field.description}")
        lines.append("")
    return "\n".join(lines).rstrip() + "\n" + CLOSING


if __name__ == "__main__":
    PAGE.write_text(render())
