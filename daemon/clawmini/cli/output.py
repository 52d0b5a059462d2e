"""Prints results to stdout and all else to stderr, so that stored text never drives a terminal."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from math import inf
from typing import Any

# All of C0 but tab and newline, DEL, C1, and the marks that reorder text.
_CONTROLS = re.compile("\r\n|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STYLES = {"bold": "1", "dim": "2", "cyan": "36", "yellow": "33"}
_ROWS_TO_MEASURE = 1000
_WIDEST_CELL = 80


def inert(text: str) -> str:
    """Spells out each control character."""
    return _CONTROLS.sub(lambda found: "\n" if found[0] == "\r\n" else ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return inert(text).replace("\n", "\\n").replace("\t", "\\t")


def write(text: str) -> None:
    """Writes to stdout in UTF-8, since a pipe's reader or a service can have any locale."""
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


def show(line: str = "") -> None:
    write(line + "\n")


def note(line: str) -> None:
    sys.stdout.flush()
    print(one_line(line), file=sys.stderr, flush=True)


def styled(text: str, style: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def show_json(line: str) -> None:
    """Prints a line of JSON, escaping the control characters that JSON allows."""
    is_plain = line.isascii() and "\x7f" not in line
    show(line if is_plain else _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", line))


def show_object(values: Mapping[str, Any]) -> None:
    values = {name: str(value) if value in (inf, -inf) else value for name, value in values.items()}
    show_json(json.dumps(values, ensure_ascii=False, default=bytes.hex))


def show_table(names: Sequence[str], rows: Iterable[Sequence[object]], *, as_json: bool = False) -> None:
    """Prints rows in columns. The widths come from the first rows, so that any number can stream."""
    if as_json:
        for row in rows:
            show_object(dict(zip(names, row, strict=True)))
        return
    cells = ([_cell(value) for value in row] for row in rows)
    first = [list(map(one_line, names)), *islice(cells, _ROWS_TO_MEASURE)]
    widths = [min(max(map(_width, column)), _WIDEST_CELL) for column in zip(*first, strict=True)]
    for number, row in enumerate(chain(first, cells)):
        line = "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        show(line.rstrip() if number else styled(line.rstrip(), "bold"))


def _cell(value: object) -> str:
    return "" if value is None else value.hex() if isinstance(value, bytes) else one_line(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(2 if east_asian_width(letter) in "WF" else not combining(letter) for letter in text)
