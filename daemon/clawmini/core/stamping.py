"""Decides stamps, and splices them into a request's bytes. Nothing else puts a stamp on a message."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache

from clawmini.core.entry import Entry
from clawmini.core.request import Request
from clawmini.formats import spans
from clawmini.formats.base import Format
from clawmini.formats.message import Message
from clawmini.formats.spans import Edit
from clawmini.history.layouts import shared_start
from clawmini.history.messages import END, NOTE, RESULT, Row, Stamp, stamp_place
from clawmini.stamps.moment import Moment
from clawmini.stamps.style import OFF, style_named
from clawmini.times import WEEKDAYS

_TAG = "<system-reminder>"
_STEP = 100  # messages, which take under a millisecond to stamp


def decide(
    message: Message, moment: Moment, previous: Moment | None, interval: float | None
) -> tuple[Moment, str | None]:
    """Decides where a message that arrives gets a stamp, if at all. `previous` is the last stamp's time."""
    if message.role == "user":
        return moment.after(previous), stamp_place(message, moment)
    if message.results and message.results[-1].path and is_due(moment, previous, interval):
        return moment.after(previous), RESULT
    return moment, None


def is_due(moment: Moment, previous: Moment | None, interval: float | None) -> bool:
    """Tells whether a model that works on by itself is to be told the time again."""
    if interval is None or previous is None:
        return interval is not None
    return moment.after(previous).elapsed >= interval or moment.local.date() != previous.local.date()


def preview(request: Request, style: str) -> bytes:
    """Returns a request of our own as `prepare` would stamp it. Nothing is stored."""
    return splice(request, _own_rows(request), style)[0]


def look_ahead(request: Request, style: str) -> Iterator[None]:
    """Finds the places of an own request's stamps with pauses, so that `splice` finds them remembered."""
    steps = range(len(request.wrappers) + len(request.seen.spans) + _STEP, len(request.entries), _STEP)
    rows, styles = (_own_rows(request), [style] * steps.stop) if steps else ([], [])
    for end in steps:
        _edits(request, rows, styles, style_named(style).shows_date, range(end - _STEP, end))
        yield


def _own_rows(request: Request) -> list[Row]:
    return [*[Row(0, "prompt", "system")] * request.prompt_length, *request.rows]


def splice(request: Request, rows: list[Row], style: str, *, dated: bool = False) -> tuple[bytes, bool]:
    """Returns the stamped body, and whether date lines are left out of it.

    `dated` says that the provider holds earlier messages whose stamps show the date.
    """
    signed = [len(request.wrappers) + at for at in request.columns.signed]
    styles = style_at_each(signed, rows, style)
    if signed:
        undated = rows[signed[0]].undated
    else:
        undated = dated or (style_named(style).shows_date and any(row.stamps for row in reversed(rows)))

    # The listed messages are stamped as in the request before, as far as nothing about them has changed.
    head, before, now = len(request.wrappers), request.seen.splice, request.splice
    now.rows, now.styles, now.undated = rows[head:], styles[head:], undated
    done = min(shared_start(now.rows, before.rows), shared_start(now.styles, before.styles))
    done = min(done, len(request.seen.spans)) if undated == before.undated else 0
    now.edits = before.edits[: bisect_left(before.edits, request.spans[head + done])] if done else []
    kept = len(now.edits)
    now.edits += _edits(request, rows, styles, undated, range(head + done, len(rows)))
    if request.chat_id:
        return _after_stamped_start(request, request.spans[head + done][0] if done else 0, kept), undated
    edits = now.edits
    if in_prompt := _edits(request, rows, styles, undated, range(head)):
        edits = sorted(edits + in_prompt)  # the system prompt can come after the messages
    return spans.edited(request.body, edits), undated


def _after_stamped_start(request: Request, at: int, kept: int) -> bytes:
    """Applies an own request's edits. The first `kept` lie before `at`, and the last request has them."""
    before, now = request.seen.splice, request.splice
    end = at + before.growth - sum(len(text) - (b - a) for a, b, text in before.edits[kept:])
    rest = spans.edited(request.body[at:], [(a - at, b - at, text) for a, b, text in now.edits[kept:]])
    now.stamped = b"".join((memoryview(before.stamped)[:end], rest))
    now.growth = len(now.stamped) - len(request.body)
    return now.stamped


def _edits(request: Request, rows: list[Row], styles: list[str], undated: bool, indexes: range) -> list[Edit]:
    edits = []
    for index in indexes:
        if (row := rows[index]).stamps or row.date_line:
            entry, made_from = request.entries[index], (row.stamps, row.date_line, styles[index], undated)
            if entry.spliced[0] != made_from:
                own = edits_of(request.wire, request.json(index), entry, row, styles[index], undated=undated)
                entry.spliced = made_from, own
            at = request.origin(index)
            edits += [(at + start, at + end, text) for start, end, text in entry.spliced[1]]
    return edits


def style_at_each(signed: list[int], rows: Sequence[Row], style: str) -> list[str]:
    """Returns each message's style, given the indexes of the signed replies.

    Anthropic refuses any change before signed thinking. So a message keeps the style that the next signed
    reply was made with, which is none at all if that reply was not made through clawmini.
    """
    styles: list[str] = []
    for index in signed:
        styles += [rows[index].style or OFF] * (index - len(styles))
    return styles + [style] * (len(rows) - len(styles))


def edits_of(wire: Format, json: bytes, entry: Entry, row: Row, style: str, *, undated: bool) -> list[Edit]:
    """Returns the edits, in order, that stamp one message and leave its date line out."""
    edits: list[Edit] = [(*row.date_line, b"")] if undated and row.date_line else []
    blocks = reversed(entry.blocks)  # so that two blocks of the same text each get their own
    split: dict[spans.Span, object] = {}
    for stamp in reversed(row.stamps) if style != OFF else ():
        before, after = words_of(stamp, style, undated)
        if stamp.on in (END, NOTE, RESULT):
            edits.append(wire.append(json, entry.result if stamp.on == RESULT else (), after))
        elif (path := next((path for block, path in blocks if block == stamp.on), None)) is not None:
            start, end = spans.locate(json, path, split)
            edits.append((start + 1, start + 1, spans.dumps(before)[1:-1]))
            if after:
                edits.append((end - 1, end - 1, spans.dumps(after)[1:-1]))
    return sorted(edits)


@lru_cache(maxsize=4096)
def words_of(stamp: Stamp, style_name: str, undated: bool) -> tuple[str, str]:
    """Returns the text that a stamp puts before its block, and after it."""
    style = style_named(style_name)
    before, after = style.stamp(stamp.moment)
    if stamp.on in (END, NOTE, RESULT):
        before, after = "", (before + after).strip()
    if stamp.on in (NOTE, RESULT) and not after.startswith(_TAG):  # or it could pass for a file's content
        after = _tagged(f"Time: {after}")
    if stamp.tells_weekday and undated and not style.shows_weekday:
        after += "\n\n" + _tagged(f"Today is {WEEKDAYS[stamp.moment.local.weekday()]}.")
    return before, after


def _tagged(text: str) -> str:
    return f"{_TAG}{text}</{_TAG[1:]}"
