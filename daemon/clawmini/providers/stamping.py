"""Splices stamps into a request's bytes. Nothing else in clawmini puts a stamp on a message."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct
from xxhash import xxh3_64_digest

from clawmini.history.layouts import shared_start
from clawmini.history.messages import Row
from clawmini.stamps.moment import Moment
from clawmini.stamps.style import OFF, style_named
from clawmini.wire.request import Request
from clawmini.wire.spans import dumps

Edit = tuple[int, int, bytes]  # the bytes between two offsets are replaced


class Stamped(Struct):
    """A request as it is sent, and what it was made from."""

    body: bytes = b""
    undated: bool = False  # the system prompt's date line, if it has one, is left out
    rows: list[Row] = []
    styles: list[str] = []
    edits: list[Edit] = []
    growth: int = 0  # bytes

    def up_to(self, offset: int) -> tuple[memoryview, list[Edit]]:
        """What became of the request's bytes before an offset, and the edits that did it."""
        count = bisect_left(self.edits, (offset,))
        later_growth = sum([len(new) - (end - start) for start, end, new in self.edits[count:]])
        return memoryview(self.body)[: offset + self.growth - later_growth], self.edits[:count]


NOTHING = Stamped()


def stamp(
    request: Request, rows: list[Row], style: str, *, dated: bool = False, earlier: Stamped = NOTHING
) -> Stamped:
    """`rows` has a row for each message. `dated` says that the provider holds earlier stamps with a date.

    `earlier` is what became of the request that this one follows. As far as the two agree, it is copied.
    """
    signed = request.outline.signed
    styles = style_at_each(signed, rows, style)
    if signed:
        undated = rows[signed[0]].undated
    else:
        undated = dated or (style_named(style).shows_date and any(row.shown for row in rows))

    first = _first_to_differ(request, rows, styles, earlier) if undated == earlier.undated else 0
    start = request.spans[first][0] if first else 0
    head, old_edits = earlier.up_to(start)
    edits = list(_stamps(request, rows, styles, first))
    if undated and request.system_length:
        edits += [edit for edit in _date_lines(request) if edit[0] >= start]
        edits.sort()
    body = b"".join([head, *_edited(request.body, edits, start)]) if old_edits or edits else request.body
    return Stamped(body, undated, rows, styles, old_edits + edits, len(body) - len(request.body))


def _first_to_differ(request: Request, rows: list[Row], styles: list[str], earlier: Stamped) -> int:
    return min(request.shared, shared_start(rows, earlier.rows), shared_start(styles, earlier.styles))


def style_at_each(signed: list[int], rows: Sequence[Row], style: str) -> list[str]:
    """Anthropic refuses any change before signed thinking. So a message keeps the style that the next
    signed reply was made with, which is none at all if that reply was not made through clawmini.
    """
    styles: list[str] = []
    for index in signed:
        styles += [rows[index].style or OFF] * (index - len(styles))
    return styles + [style] * (len(rows) - len(styles))


def system_digest(request: Request, *, undated: bool) -> bytes:
    """What tells one system prompt from another, as the provider gets it."""
    pieces: list[bytes | memoryview] = []
    for index in range(request.system_length):
        entry = request.entries[index]
        if undated and entry.date_line:
            pieces += _edited(request.body[slice(*request.spans[index])], [(*entry.date_line, b"")])
        else:
            pieces.append(entry.fingerprint)
    return xxh3_64_digest(b"".join(pieces))


def _stamps(request: Request, rows: list[Row], styles: list[str], first: int) -> Iterator[Edit]:
    for index in range(first, len(rows)):
        if (moment := rows[index].shown) and (style := styles[index]) != OFF:
            spot, at = request.entries[index].spot or request.find_spot(index), request.spans[index][0]
            if spot.in_new_block:
                before, after = _block(request.wire.text_block, style, moment), b""
            else:
                before, after = _escaped(style, moment)
            yield at + spot.before, at + spot.before, before
            if after:
                yield at + spot.after, at + spot.after, after


def _date_lines(request: Request) -> Iterator[Edit]:
    for index in range(request.system_length):
        if line := request.entries[index].date_line:
            at = request.spans[index][0]
            yield at + line[0], at + line[1], b""


@lru_cache(maxsize=4096)
def _escaped(style: str, moment: Moment) -> tuple[bytes, bytes]:
    before, after = style_named(style).stamp(moment)
    return dumps(before)[1:-1], dumps(after)[1:-1]


def _block(block_type: str, style: str, moment: Moment) -> bytes:
    return b"," + dumps({"type": block_type, "text": "".join(style_named(style).stamp(moment)).strip()})


def _edited(body: bytes, edits: list[Edit], done: int = 0) -> list[bytes | memoryview]:
    """The pieces of `body` from `done` on, given its edits in order."""
    view = memoryview(body)
    pieces: list[bytes | memoryview] = []
    for start, end, replacement in edits:
        pieces += view[done:start], replacement
        done = end
    return [*pieces, view[done:]]
