"""From the bytes of settings.json to settings, or to one line that says what is wrong."""

import json
from typing import Any

from pydantic import ValidationError

from clawmini import limits
from clawmini.errors import ClawminiError
from clawmini.settings.model import SettingsFile
from clawmini.settings.values import Settings


def parse_settings(source: bytes) -> Settings:
    if len(source) > limits.SETTINGS_BYTES:
        raise ClawminiError("the file is larger than the limit of 1 MiB")
    if not source.strip():
        raise ClawminiError("the file is empty; write {} for the defaults")
    try:
        values = json.loads(source, object_pairs_hook=_without_conflicts)
    except json.JSONDecodeError as error:
        raise ClawminiError(f"line {error.lineno}, column {error.colno}: {_explain(error)}") from None
    except UnicodeDecodeError:
        raise ClawminiError("the file is not in UTF-8") from None
    except (RecursionError, ValueError):
        raise ClawminiError("a value is nested too deeply, or is too long a number") from None
    return validate_settings(values)


def validate_settings(values: object) -> Settings:
    if not isinstance(values, dict):
        raise ClawminiError("the file must hold an object, in { }")
    try:
        settings = Settings(SettingsFile(**SettingsFile.spelled(values)).model_dump(by_alias=True))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(step) for step in first["loc"] if step != "[key]")
        what = first["msg"].removeprefix("Value error, ")
        raise ClawminiError(f"{where}: {what}" if where else what) from None
    except ValueError as error:
        raise ClawminiError(str(error)) from None
    try:
        settings.resolve(settings.model)
    except ClawminiError as error:
        raise ClawminiError(f"model: {error}") from None
    return settings


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            raise ClawminiError(f'"{key[:60]}" is given twice')
        values[key] = value
    return values


def _explain(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(("/", "#")):
        return "JSON has no comments"
    if rest.startswith("```"):
        return "take the Markdown fence away"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "JSON allows no comma before a closing bracket"
    return error.msg.removesuffix(" at").lower()
