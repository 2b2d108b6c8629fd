"""The default `interactions.seen_filter`: a filter that drops old events must not make `exclude_seen` forget them."""

import re
from collections.abc import Iterator

from cape_spark.errors import InputError
from cape_spark.settings.log import InteractionSettings

_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|\w+|[<>=!]+|\S""", re.DOTALL)
_OF_TIME = re.compile(
    r"event_time|current_\w+|now|curdate|localtimestamp|interval|(\w+_)?(timestamp|date)|dt|ds|day|month|year"
    r"""|['"]\d{4}-\d\d.*""",
    re.IGNORECASE,
)
_NESTING = {"(": 1, "CASE": 1, ")": -1, "END": -1}

Tokens = list[re.Match[str]]


def remembering_old_events(settings: InteractionSettings) -> InteractionSettings:
    """With `filter` less its conditions on time as the `seen_filter`. A condition that sets an end stays."""
    if not settings.filter or settings.seen_filter:
        return settings
    tokens = [token for token in _TOKEN.finditer(settings.filter) if not token[0].startswith(("--", "/*"))]
    conditions = list(_conditions(tokens))
    kept = [_without_start(condition, settings.time) for condition in conditions]
    if kept == list(map(_text, conditions)):
        return settings
    return settings.model_copy(update={"seen_filter": " AND ".join(f"({text}\n)" for text in kept if text) or "true"})


def _conditions(tokens: Tokens) -> Iterator[Tokens]:
    """What is joined by AND."""
    outer = _outer_words(tokens)
    if len(tokens) > 2 and not outer and tokens[0][0] == "(":
        yield from _conditions(tokens[1:-1])
        return
    cuts, is_between = [], False
    for place, word in outer.items():
        if word == "AND" and not is_between:
            cuts.append(place)
        is_between = word == "BETWEEN" or (is_between and word != "AND")
    if not cuts or "OR" in outer.values():
        yield tokens
        return
    for start, stop in zip([-1, *cuts], [*cuts, len(tokens)], strict=True):
        yield from _conditions(tokens[start + 1 : stop])


def _without_start(condition: Tokens, time: str) -> str:
    def is_time(token: re.Match[str]) -> bool:
        return token[0].strip("`").lower() in (time.lower(), time.lower().replace(" ", "_"), "event_time")

    if not any(is_time(token) or _OF_TIME.fullmatch(token[0].strip("`")) for token in condition):
        return _text(condition)
    words, outer = [token[0].upper() for token in condition], _outer_words(condition)
    if {"OR", "CASE", "IF"} & set(words) or words.count("AND") > words.count("BETWEEN"):
        raise InputError(
            "interactions.filter mixes times with other conditions, so it is unclear which older events a user has "
            "seen. Set interactions.seen_filter: the same without the times, or the same text to forget older events."
        )
    if len(condition) > 2 and is_time(condition[0]) and words[1] in ("<", "<="):
        return _text(condition)
    if len(condition) > 2 and is_time(condition[-1]) and words[-2] in (">", ">=") and words[0] != "NOT":
        return _text(condition)
    if is_time(condition[0]) and words[1:2] == ["BETWEEN"] and "AND" in outer.values():
        end = next(place for place, word in outer.items() if word == "AND")
        return f"{condition[0][0]} <= {_text(condition[end + 1 :])}"
    return ""


def _outer_words(tokens: Tokens) -> dict[int, str]:
    """By their places, those outside all brackets."""
    depth, outer = 0, {}
    for place, word in enumerate(token[0].upper() for token in tokens):
        depth += _NESTING.get(word, 0)
        if not depth and word not in _NESTING:
            outer[place] = word
    return outer


def _text(tokens: Tokens) -> str:
    return tokens[0].string[tokens[0].start() : tokens[-1].end()] if tokens else ""
