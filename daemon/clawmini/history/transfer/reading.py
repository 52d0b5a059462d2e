"""Reads and checks the lines of an export. An error names the line."""

import json
import re
from collections.abc import Iterator
from typing import BinaryIO, get_args

import msgspec

from clawmini import limits
from clawmini.errors import ClawminiError
from clawmini.formats import FORMATS
from clawmini.formats.message import as_str
from clawmini.formats.spans import check_depth, loads
from clawmini.history import format1
from clawmini.history.layouts import runs_of
from clawmini.history.threads import read_versions
from clawmini.history.transfer import FORMAT
from clawmini.history.transfer.lines import CallLine, End, Header, Line, MessageLine
from clawmini.stamps.style import style_named
from clawmini.times import iso

Lines = Iterator[tuple[int, Line]]  # each with its number

SIGNATURE = re.compile(rb'\A\s*\{[^\n]{0,100}"type"\s*:\s*"clawmini"')
_TYPES = {kind.__struct_config__.tag: kind for kind in get_args(Line)}  # a union is compiled for each line
_RUN = re.compile(r"@?[0-9]{1,15}\+[0-9]{1,6}")


class _ToolCall(msgspec.Struct):
    name: str
    arguments: str


def read_lines(file: BinaryIO) -> Lines:
    number, is_format_1, needs_end = 1, False, False
    try:
        while line := file.readline(limits.IMPORTED_BYTES):
            if len(line) == limits.IMPORTED_BYTES:
                raise ClawminiError(f"it is longer than the limit of {limits.IMPORTED_BYTES // 2**20} MiB")
            if not line.isspace():
                check_depth(line, 0)
                if not isinstance(values := loads(line), dict):
                    raise ClawminiError("it is not a JSON object")
                if is_format_1 and "item_id" in values:
                    values["evidence"] = values.pop("item_id")
                parsed: Line = msgspec.convert(values, _TYPES.get(as_str(values.get("type")), Line))
                _check(parsed)
                if isinstance(parsed, Header):
                    if needs_end:  # another export follows
                        break
                    is_format_1, needs_end = parsed.format == 1, parsed.format >= 3
                elif isinstance(parsed, End):
                    needs_end = False
                elif is_format_1 and isinstance(parsed, MessageLine):
                    _upgrade(parsed)
                yield number, parsed
            number += 1
    except json.JSONDecodeError as error:
        raise bad_line(number, f"it is not valid JSON, at column {error.colno}") from None
    except UnicodeError:
        raise bad_line(number, "it is not in UTF-8") from None
    except (ClawminiError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        raise bad_line(number, str(error)) from None
    if needs_end:
        raise bad_line(number, 'the export is cut short, as it does not close with {"type": "end"}')


def bad_line(number: int, why: str) -> ClawminiError:
    return ClawminiError(f"line {number}: {why}; nothing was imported")


def _upgrade(line: MessageLine) -> None:
    """Adds to a message of format 1 what the migration of a database adds."""
    if line.created_at and "user" in (line.role, line.display_role):
        when = (iso(line.created_at), line.timezone or "", line.utc_offset or 0, line.abbreviation or "")
        line.stamp_on = format1.stamp_on(line.content, line.attachments, line.api, line.wire, *when)
    elif line.kind == "context":
        line.date_line = format1.date_line(line.wire)
    elif line.role == "assistant" and line.key:
        line.evidence = format1.evidence(line.api, line.wire)


def _check(line: Line) -> None:
    """Refuses what would otherwise fail later, in a request or a view."""
    if isinstance(line, Header) and line.format > FORMAT:
        raise ClawminiError("this export was written by a newer clawmini")
    if isinstance(line, MessageLine | CallLine) and line.style is not None:
        style_named(line.style)
    if isinstance(line, MessageLine | CallLine) and line.api not in (None, *FORMATS):
        raise ClawminiError("api is not a format that clawmini knows")
    if isinstance(line, MessageLine):
        if line.stamp_on and not line.created_at:
            raise ClawminiError("a stamp needs created_at")
        when = (line.created_at, line.timezone, line.utc_offset, line.abbreviation, line.elapsed)
        if when.count(None) not in (0, len(when)):
            raise ClawminiError("created_at, timezone, utc_offset, abbreviation and elapsed go together")
        if line.created_at and not 1000 < line.created_at.year < 9999:
            raise ClawminiError("its year is out of range")
        if line.tool_calls is not None:
            msgspec.convert(json.loads(line.tool_calls), list[_ToolCall])
        if line.api:
            if not (line.wire and line.wire.startswith(("[{", '["')) and line.wire.endswith("]")):
                raise ClawminiError("wire is not a list of items")
            FORMATS[line.api].parse(line.wire[1:-1].encode())
    if isinstance(line, CallLine):
        if line.versions is not None:
            read_versions(bytes.fromhex(line.versions))
        well_formed = all(map(_RUN.fullmatch, line.layout.split()))
        if not well_formed or sum(len(run) for _, run in runs_of(line.layout)) > limits.MESSAGES + 1:
            raise ClawminiError("layout is not a list of runs")
