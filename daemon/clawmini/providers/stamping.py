"""Splices stamps into a request's bytes. Nothing else in clawmini puts a stamp on a message."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress, count
from typing import NamedTuple

from xxhash import xxh3_64_digest

from clawmini.history.messages import Row
from clawmini.stamps.moment import Moment
from clawmini.stamps.style import OFF, style_named
from clawmini.wire.request import Request
from clawmini.wire.spans import dumps

Edit = tuple[int, int, bytes]  # the bytes between two offsets are replaced


class Stamped(NamedTuple):
    body: bytes
    undated: bool  # the system prompt's date line, if it has one, is left out


def stamp(request: Request, rows: Sequence[Row], style: str, *, dated: bool = False) -> Stamped:
    """`rows` has a row for each message. `dated` says that the provider holds earlier stamps with a date."""
    entries, places = request.entries, request.spans
    signed = [entry.signed for entry in entries]
    styles = style_at_each(signed, rows, style)
    edits: list[Edit] = []
    used = set()
    for index, row in enumerate(rows):
        if row.shown and (style := styles[index]) != OFF:
            used.add(style)
            before, after = _escaped(style, row.shown)
            start, end, in_new_block = entries[index].spot or request.find_spot(index)
            if in_new_block:
                before, after = _block(request.wire.text_block, style, row.shown), b""
            at = places[index][0]
            edits.append((at + start, at + start, before))
            if after:
                edits.append((at + end, at + end, after))
    if True in signed:
        undated = rows[signed.index(True)].undated
    else:
        undated = dated or any(style_named(name).shows_date for name in used)
    return Stamped(_apply(request.body, [*edits, *_date_lines(request)] if undated else edits), undated)


def style_at_each(signed: list[bool], rows: Sequence[Row], style: str) -> list[str]:
    """Anthropic refuses any change before signed thinking. So a message keeps the style that the next
    signed reply was made with, which is none at all if that reply was not made through clawmini.
    """
    styles: list[str] = []
    for index in compress(count(), signed):
        styles += [rows[index].style or OFF] * (index - len(styles))
    return styles + [style] * (len(rows) - len(styles))


def system_digest(request: Request, *, undated: bool) -> bytes:
    """What tells one system prompt from another, as the provider gets it."""
    pieces = []
    for index in range(request.system_length):
        entry = request.entries[index]
        if undated and entry.date_line:
            json = request.body[slice(*request.spans[index])]
            pieces.append(_apply(json, [(*entry.date_line, b"")]))
        else:
            pieces.append(entry.fingerprint)
    return xxh3_64_digest(b"".join(pieces))


def _date_lines(request: Request) -> Iterator[Edit]:
    for index in range(request.system_length):
        if line := request.entries[index].date_line:
            at = request.spans[index][0]
            yield at + line[0], at + line[1], b""


@lru_cache(maxsize=16_384)
def _escaped(style: str, moment: Moment) -> tuple[bytes, bytes]:
    before, after = style_named(style).stamp(moment)
    return dumps(before)[1:-1], dumps(after)[1:-1]


def _block(block_type: str, style: str, moment: Moment) -> bytes:
    return b"," + dumps({"type": block_type, "text": "".join(style_named(style).stamp(moment)).strip()})


def _apply(body: bytes, edits: list[Edit]) -> bytes:
    view, done = memoryview(body), 0
    pieces: list[bytes | memoryview] = []
    for start, end, replacement in sorted(edits):
        pieces += view[done:start], replacement
        done = end
    return b"".join([*pieces, view[done:]]) if edits else body
