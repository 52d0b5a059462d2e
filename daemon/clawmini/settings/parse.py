"""Reads settings.json into settings, or raises one line that says what is wrong."""

import json
import re
from typing import Any

from pydantic import ValidationError
from pydantic_settings import InitSettingsSource, JsonConfigSettingsSource, PydanticBaseSettingsSource

from clawmini import jsonc, limits
from clawmini.errors import ClawminiError
from clawmini.settings.model import SettingsFile
from clawmini.settings.snapshot import read_source
from clawmini.settings.values import Settings

COMMENT_KEY = r"^(_+[Cc]omment|\$comment|//|#)"


class _FileSource(JsonConfigSettingsSource):
    """pydantic-settings' JSON source, extended to allow comments and to keep the bytes that it read."""

    content: bytes | None = None

    def _read_file(self, file_path: object) -> dict[str, Any]:
        self.content = read_source(str(file_path))
        return {} if self.content is None else _decode(self.content)


def load_settings(path: str) -> tuple[bytes | None, Settings]:
    """Returns a file's bytes and its settings, or None and the defaults if there is no such file."""
    source = _FileSource(SettingsFile, path)
    return source.content, _validate(source)


def parse_settings(content: bytes | None) -> Settings:
    """Returns the settings in bytes that were read before, or the defaults for None."""
    return _validate(InitSettingsSource(SettingsFile, {} if content is None else _decode(content)))


def _validate(source: PydanticBaseSettingsSource) -> Settings:
    try:
        settings = Settings(SettingsFile(source=source).model_dump(by_alias=True))  # type: ignore[call-arg]
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(step) for step in first["loc"] if step != "[key]")
        what = first["msg"].removeprefix("Value error, ")
        raise ClawminiError(f"{where}: {what}" if where else what) from None
    try:
        settings.resolve(settings.model)
    except ClawminiError as error:
        raise ClawminiError(f"model: {error}") from None
    return settings


def _decode(content: bytes) -> dict[str, Any]:
    if len(content) > limits.SETTINGS_BYTES:
        raise ClawminiError("the file is larger than the limit of 1 MiB")
    try:
        text = jsonc.stripped(content.decode(json.detect_encoding(content)))
        if not text.strip():
            raise ClawminiError("the file is empty; write {} for the defaults")
        values = json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise ClawminiError(f"line {error.lineno}, column {error.colno}: {_explain(error)}") from None
    except UnicodeDecodeError:
        raise ClawminiError("the file is not in UTF-8") from None
    except (RecursionError, ValueError):
        raise ClawminiError("a value is nested too deeply, or is too long a number") from None
    if not isinstance(values, dict):
        raise ClawminiError("the file must hold an object, in { }")
    return values


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object without its comment keys, and refuses a key with two values."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if re.match(COMMENT_KEY, key) and not isinstance(value, dict):  # a job can have any name
            continue
        if key in values and values[key] != value:
            raise ClawminiError(f'"{key[:60]}" is given twice')
        values[key] = value
    return values


def _explain(error: json.JSONDecodeError) -> str:
    line, rest = error.doc.split("\n")[error.lineno - 1], error.doc[error.pos :]
    if rest.startswith("```"):
        return "take the Markdown fence away"
    if rest.startswith(("\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}")):
        return "this is a no-break space; type a plain one"
    hint = '; this line has curly quotes, and JSON needs a straight "' if re.search("[“”„‘’]", line) else ""
    return error.msg.removesuffix(" at").lower() + hint
