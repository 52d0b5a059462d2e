"""Reads JSON of any size in flat memory: a line at a time, or an item of an array at a time."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, BinaryIO

from clawmini import limits
from clawmini.errors import ClawminiError
from clawmini.formats.message import Json
from clawmini.formats.spans import DEPTH_STEPS, NOT_BRACKETS, loads, too_deep
from clawmini.history.importers.records import Skipped

_PAIR_OR_HALF = re.compile(rb"\\u[dD](?:([89abAB]..\\u[dD][c-fC-F]..)|[89a-fA-F]..)")
_NOT_STRUCTURE = NOT_BRACKETS.replace(b'"', b"")
_CHUNK_BYTES = 2**16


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


def values(file: BinaryIO, path: str) -> Iterator[Any]:
    """Yields the values at a path of one JSON document: `item` for those of an array, or "" for the whole."""
    import ijson

    found = ijson.sendable_list()
    parser, unfinished = ijson.items_coro(found, path, use_float=True), 0
    try:
        for chunk in _chunks(file):
            parser.send(chunk)
            unfinished = 0 if found else unfinished + len(chunk)
            if unfinished > limits.IMPORTED_BYTES:
                raise _too_long("a conversation")
            yield from found
            found.clear()
        parser.close()
    except (ijson.JSONError, UnicodeError):
        raise ClawminiError("the file is not valid JSON, and may be cut short") from None


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yields a document in pieces that are safe for ijson.

    It garbles half an emoji, and its memory grows with the square of the depth.
    """
    depth = quotes = 0
    rest = b""
    while chunk := rest + (fresh := file.read(_CHUNK_BYTES)):
        # An escape must not be cut in two. In JSON, a NUL can only be ours.
        chunk = chunk.replace(b"\0", b"\1").replace(b"\\\\", b"\0\0")
        end = _before_open_escape(chunk) if fresh else len(chunk)
        chunk, rest = chunk[:end], chunk[end:].replace(b"\0", b"\\")

        pieces = chunk.replace(b'\\"', b"").translate(None, _NOT_STRUCTURE).split(b'"')
        depths = list(accumulate(map(DEPTH_STEPS.__getitem__, b"".join(pieces[quotes::2])), initial=depth))
        if max(depths) > limits.JSON_DEPTH:
            raise too_deep()
        depth, quotes = depths[-1], (quotes + len(pieces) - 1) % 2
        if chunk:
            yield _PAIR_OR_HALF.sub(lambda found: found[0] if found[1] else b"\\ufffd", chunk).replace(
                b"\0", b"\\"
            )


def _before_open_escape(chunk: bytes) -> int:
    """Returns where to cut a chunk so that its last escape, or pair of them, goes with the next."""
    last = chunk.rfind(b"\\", -6)
    if last < 0:
        return len(chunk)
    return last - 6 if re.fullmatch(rb"\\u[dD][89abAB]..", chunk[max(0, last - 6) : last]) else last


def _too_long(what: str) -> ClawminiError:
    return ClawminiError(f"{what} is longer than the limit of {limits.IMPORTED_BYTES // 2**20} MiB")
