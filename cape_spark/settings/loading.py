"""Settings from TOML files, dicts and `section.key=value` overrides."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_type_hints

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cape_spark.errors import InputError
from cape_spark.settings import GivenFrame, Settings
from cape_spark.settings.section import CATALOG, Location, Section

SECTIONS: dict[str, type[Section]] = {
    name: (get_args(field.annotation) or (field.annotation,))[0]
    for name, field in Settings.model_fields.items()
    if name != "spark"
}
_HINTS = {
    f"{name}.{key}": hint
    for name, section in SECTIONS.items()
    for key, hint in get_type_hints(section, include_extras=True).items()
    if key in section.model_fields
}
_FOR_SPARK = ("spark.", "interactions.options.")
_OPEN_TABLES = (*_FOR_SPARK, "recommend.max_per.")  # their keys are the user's, and may hold dots
_TAKE_FRAMES = ("interactions.path", "items.path", "recommend.users", "recommend.eligible")


def load_settings(*sources: str | Path | Mapping[str, Any], overrides: Iterable[str] = ()) -> Settings:
    """From TOML files, or dicts of the same shape. Later ones win, and overrides win over all.

    A dict may hold a Spark or pandas DataFrame in place of the path of the log, or of a table beside it.
    """
    overrides, layers = list(overrides), list(map(_layer, sources))
    layers.append((dict(_flatten(dict(map(_parse_override, overrides)))), Path.cwd()))
    entries = {key: (value, base) for layer, base in layers for key, value in layer.items()}
    names_a_table = entries.get("interactions.format", [None])[0] == "table"
    nested: dict[str, Any] = {}
    frames = {}
    for key, (value, base) in entries.items():
        if any(kind.__name__ == "DataFrame" for kind in type(value).__mro__):  # importing them takes seconds
            frames[key] = GivenFrame(_view_for(key), value)
            value = frames[key].location
        if table := next(filter(key.startswith, _OPEN_TABLES), None):
            *parents, name = *table.split(".")[:-1], key.removeprefix(table)
        else:
            _check_known(key, value)
            *parents, name = key.split(".")
            is_location = _HINTS[key] in (Location, Location | None)
            if is_location and isinstance(value, str) and not (names_a_table and key == "interactions.path"):
                value = _resolve(value, base, may_be_hub_name=key == "backbone.path")
        target = nested
        for parent in parents:
            target = target.setdefault(parent, {})
        target[name] = value
    try:
        settings = Settings.model_validate({"interactions": {}, **nested})
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None
    settings.frames.update(frames)
    files = ["YOUR_SETTINGS.toml" if isinstance(source, Mapping) else source for source in sources]
    settings.arguments.extend(word for file in files for word in ("--config", str(file)))
    shared = (value for value in overrides if not value.strip().startswith((*_FOR_SPARK, "evaluate.", "output.run_id")))
    settings.arguments.extend(word for value in shared for word in ("--set", value))
    return settings


def _view_for(key: str) -> str:
    _check_known(key, None)
    if key not in _TAKE_FRAMES:
        raise InputError(f"{key} cannot be a DataFrame. These can: {', '.join(_TAKE_FRAMES)}.")
    return f"{CATALOG}{key.removesuffix('.path').rpartition('.')[2]}_dataframe"


def _layer(source: str | Path | Mapping[str, Any]) -> tuple[dict[str, Any], Path]:
    """Its values by dotted key, and the folder that its paths are relative to."""
    if isinstance(source, Mapping):
        return {key: str(value) if isinstance(value, Path) else value for key, value in _flatten(source)}, Path.cwd()
    return _read(Path(source)), Path(source).absolute().parent


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(_flatten(tomllib.loads(file.read_text("utf-8-sig"))))
    except OSError as error:
        raise InputError(f"Cannot read the settings in {file}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{file} is not TOML in UTF-8: {error}.") from None


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _parse_override(override: str) -> tuple[str, Any]:
    """A value stays text, which its setting converts, unless it is a TOML list, table or quoted string."""
    key, has_value, text = override.partition("=")
    if not has_value:
        raise InputError(f"--set takes section.key=value, and {key!r} has no value.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    return key.strip(), value if isinstance(value, list | dict | str) else text


def _check_known(key: str, value: Any) -> None:
    if key not in _HINTS:
        same_name = [known for known in _HINTS if known.partition(".")[2] == key.rpartition(".")[2]]
        nearest = get_close_matches(key.lower(), same_name or _HINTS, n=1, cutoff=0)[0]
        raise InputError(f"There is no setting {key}. Did you mean {nearest}?")
    if isinstance(value, bool) and _HINTS[key] not in (bool, bool | None):
        raise InputError(f"{key} cannot be true or false.")


def _resolve(location: str, base: Path, may_be_hub_name: bool) -> str:
    if not location or re.match(r"[a-zA-Z][\w+.:-]*:/", location):
        return location
    looks_like_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", location) and not (base / location).parent.exists()
    if may_be_hub_name and looks_like_hub_name:
        return location
    return str((base / Path(location).expanduser()).resolve())


def _explain(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"][:2]))
    if error["type"] == "missing":
        return f"The setting {key} is missing."
    return f"{key}: {error['msg'].removeprefix('Value error, ')}."
