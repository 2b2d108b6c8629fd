"""Writes docs/settings.md from the declarations: python -m tests.settings_page"""

import json
from typing import Literal, get_args, get_origin

from cape_spark.settings.loading import SECTIONS
from tests.jobs import ROOT

PAGE = ROOT / "docs/settings.md"
OPENING = """\
# Settings

Settings are TOML, and are checked before Spark starts. `--config` repeats, later files winning, and
`--set section.key=value` wins over all. An unknown key is an error that suggests the nearest known one. A relative path
is relative to the file that holds it, or to the working folder in `--set`.

`python -m tests.settings_page` writes this page from `cape_spark/settings/`.
"""
CLOSING = """
## [spark]

Passed to Spark, as in `"spark.driver.memory" = "8g"`. What `spark-submit` sets wins. Through the Python API the session
exists already, so set these where you make it. Spark logs only errors, and nothing in local mode, unless you set
`spark.log.level`. A job runs with [a few SQL settings of its own](data.md#sparks-settings).
"""


def allowed(field):
    kinds = get_args(field.annotation) if get_origin(field.annotation) is not Literal else [field.annotation]
    if choices := [value for kind in kinds if get_origin(kind) is Literal for value in get_args(kind)]:
        return ", ".join(f"`{value}`" for value in choices) + " or a list" * (list[str] in kinds)
    signs = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
    return ", ".join(
        f"{sign} {getattr(limit, name):,}"
        for limit in field.metadata
        for name, sign in signs.items()
        if hasattr(limit, name)
    )


def render():
    lines = [OPENING]
    for name, section in SECTIONS.items():
        lines += [f"## [{name}]\n", "| Setting | Default | Values | Meaning |", "| --- | --- | --- | --- |"]
        for key, field in section.model_fields.items():
            default = (
                "required" if field.is_required() else "" if field.default is None else f"`{json.dumps(field.default)}`"
            )
            lines.append(f"| `{key}` | {default} | {allowed(field)} | {field.description} |")
        lines.append("")
    return "\n".join(lines).rstrip() + "\n" + CLOSING


if __name__ == "__main__":
    PAGE.write_text(render())
