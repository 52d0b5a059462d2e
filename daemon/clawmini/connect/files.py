"""Parses and edits the text of clients' configuration files: JSON, TOML, YAML and .env."""

import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from clawmini import jsonc
from clawmini.errors import ClawminiError

Keys = Sequence[str | int]  # the path to a value in a file
Value = str | dict[str, Any]


def parse(path: str, text: str) -> dict[str, Any]:
    """Returns a file's values. An error gives the line only, since a line can hold an API key."""
    try:
        values = _PARSERS.get(path.rpartition(".")[2], jsonc.loads)(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"line \d+", str(error))
        raise ClawminiError(f"cannot read {path}: {line[0] if line else 'it'} has a syntax error") from None
    if not isinstance(values, dict):
        raise ClawminiError(f"cannot read {path}: it does not hold keys and values")
    return values


def _toml(text: str) -> object:
    import tomllib

    return tomllib.loads(text.removeprefix("\ufeff"))


def _yaml(text: str) -> object:
    import yaml

    try:
        return yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _dotenv(text: str) -> object:
    from dotenv.parser import parse_stream

    lines = list(parse_stream(io.StringIO(text.removeprefix("\ufeff"))))
    for line in lines:
        if line.error and "_BASE" in line.original.string:  # clients differ in what they make of it
            raise ValueError(f"line {line.original.line}")
    return {line.key: line.value for line in lines if line.key and line.value is not None}


_PARSERS = {"toml": _toml, "yml": _yaml, "yaml": _yaml, "env": _dotenv}


def dig(values: Any, keys: Keys) -> Any:
    """Returns the value at the keys, or None."""
    try:
        for key in keys:
            values = values[key]
    except (LookupError, TypeError):
        return None
    return values


def with_value(values: Any, keys: Keys, value: object) -> Any:
    """Returns a copy of the values with one set. Missing objects on its path are created."""
    if not keys:
        return value
    members = values if isinstance(values, dict) else {}
    return members | {keys[0]: with_value(members.get(keys[0]), keys[1:], value)}


def flatten(values: Any, path: str = "") -> dict[str, str]:
    """Returns each value of a file by its dotted path."""
    if not isinstance(values, dict | list):
        return {path.removeprefix("."): str(values)}
    items = values.items() if isinstance(values, dict) else enumerate(values)
    return {name: leaf for key, value in items for name, leaf in flatten(value, f"{path}.{key}").items()}


def put(path: str, text: str, keys: Keys, value: Value) -> str:
    """Returns the text with one value set. Each attempt is parsed, so a wrong edit is never returned."""
    old = dig(parse(path, text), keys)
    if old and isinstance(old, str) and isinstance(value, str):
        # The old value can also stand in a comment or under another key.
        attempts = [text[: at.start()] + value + text[at.end() :] for at in re.finditer(re.escape(old), text)]
    else:
        attempts = [_insert(path, text, [str(key) for key in keys], value)]
    for attempt in attempts:
        with suppress(ClawminiError):
            if dig(parse(path, attempt), keys) == value:
                return attempt
    advice = "write its value as a plain URL" if isinstance(value, str) else "add it by hand"
    raise ClawminiError(f"cannot set {'.'.join(map(str, keys))} in {path}; {advice}")


def _insert(path: str, text: str, keys: list[str], value: Value) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    if path.endswith(".env"):
        line_is_open = text and not text.endswith("\n")
        return f"{text}{newline if line_is_open else ''}{keys[0]}={value}{newline}"
    if path.endswith(".toml") and isinstance(value, dict):
        lines = [f"{name} = {json.dumps(item, ensure_ascii=False)}" for name, item in value.items()]
        return text + newline.join(["", f"[{'.'.join(keys)}]", *lines, ""])
    if path.endswith(".toml"):  # above the first table, and below a directive such as #:schema
        name = ".".join(key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key) for key in keys)
        return re.sub(r"\A\ufeff?(#:.*\n)*", lambda top: f'{top[0]}{name} = "{value}"{newline}', text)
    return jsonc.insert(text, keys, value)


def remove(path: str, text: str, keys: Keys, value: Value, depth: int) -> str:
    """Removes a value that `put` added, unless it has changed, and its empty parents below `depth`."""
    if dig(parse(path, text), keys) != value:
        return text
    if path.endswith(".toml") and isinstance(value, dict):
        table = rf"(?m)(\r?\n)?^\[{'.'.join(map(str, keys))}\].*\n(({'|'.join(value)}) *=.*\n?)+"
        return re.sub(table, "", text)
    if path.endswith((".env", ".toml")):
        line = rf"(?m)(?:^|(?<=\ufeff))[^#\n\ufeff]*{re.escape(str(keys[-1]))}.*{re.escape(str(value))}.*\n?"
        return re.sub(line, "", text)
    names = [str(key) for key in keys]
    text = jsonc.remove(text, names)
    while len(names := names[:-1]) > depth and dig(parse(path, text), names) == {}:
        text = jsonc.remove(text, names)
    return text
