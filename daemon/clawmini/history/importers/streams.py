"""Reads JSON of any size in flat memory: a line at a time, or an item of an array at a time."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from clawmini import limits
from clawmini.errors import ClawminiError
from clawmini.formats.message import Json
from clawmini.formats.spans import loads
from clawmini.history.importers.records import Skipped

_DECODER = json.JSONDecoder()
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_CHUNK = 2**19  # characters
_LONGEST_TOKEN = 12  # two escapes that make an emoji
_INVALID = "the file is not valid JSON, and may be cut short"


def lines(file: BinaryIO, skipped: Skipped) -> Iterator[tuple[int, Json]]:
    """Yields each line's number and object. A torn line is skipped."""
    number = 0
    while line := file.readline(limits.IMPORTED_BYTES):
        number += 1
        if len(line) == limits.IMPORTED_BYTES:
            raise _too_long(f"line {number}")
        try:
            record = loads(line)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            yield number, record
        elif not line.isspace():
            skipped.lines.append(number)


def document(file: BinaryIO) -> Any:
    """Returns the one value that a file holds."""
    if len(data := file.read(limits.IMPORTED_BYTES)) == limits.IMPORTED_BYTES:
        raise _too_long("the conversation")
    try:
        return loads(data)
    except ValueError:
        raise ClawminiError(_INVALID) from None


def items(file: BinaryIO) -> Iterator[Any]:
    """Yields the items of a file that opens an array, which must not be empty."""
    reader = io.TextIOWrapper(file, "utf-8", newline="")
    try:
        text = ""
        while not text and (fresh := reader.read(_CHUNK)):
            text = fresh.lstrip()
        at, is_open = 1, True
        while is_open:
            if len(text) - at < _CHUNK // 8 and (fresh := reader.read(_CHUNK)):  # as a failed try is slow
                text, at = text[at:] + fresh, 0
            elif found := _item_at(text, at):
                item, at = found
                is_open = text[at - 1] == ","
                yield item
            elif (unread := len(text) - at) > limits.IMPORTED_BYTES:
                raise _too_long("a conversation")
            elif fresh := reader.read(max(_CHUNK, unread)):  # doubles, so that a long item takes few tries
                text, at = text[at:] + fresh, 0
            else:
                raise ClawminiError(_INVALID)
        if (text[at:] + reader.read(_CHUNK)).strip():
            raise ClawminiError(_INVALID)
    except ValueError:
        raise ClawminiError(_INVALID) from None


def _item_at(text: str, at: int) -> tuple[Any, int] | None:
    """Reads an item and the comma or bracket after it. Returns None if the text may end before they do."""
    try:
        item, at = _DECODER.raw_decode(text, _skip_space(text, at))
        at = _skip_space(text, at)
        if text.startswith((",", "]"), at):
            return item, at + 1
    except json.JSONDecodeError as error:
        at = len(text) if error.msg.startswith("Unterminated string") else error.pos
    if len(text) - at > _LONGEST_TOKEN:
        raise ClawminiError(_INVALID)
    return None


def _skip_space(text: str, at: int) -> int:
    return found.start() if (found := _NOT_SPACE.search(text, at)) else len(text)


def _too_long(what: str) -> ClawminiError:
    return ClawminiError(f"{what} is longer than the limit of {limits.IMPORTED_BYTES // 2**20} MiB")
