"""Recognises a time that a text already holds: in a message, or copied into a reply.

A message that already tells its time gets none. But a pasted old log line must not set the model's
clock, so only a date near the message's own counts. Patterns see only the two ends of the text.

Small models copy the stamp into their replies. The row keeps the copy, and no view shows it.
"""

import re
from datetime import date
from functools import lru_cache

from clawmini.stamps.moment import Moment
from clawmini.stamps.style import OFF, Piece, style_named
from clawmini.times import MONTHS

_ENDS = 400
_CHANNELS = (
    "BlueBubbles|Discord|Feishu|Google Chat|iMessage|IRC|LINE|Matrix|Mattermost|Microsoft Teams|"
    "Signal|Slack|SMS|Teams|Telegram|WebChat|WhatsApp|Zalo"
)
_DATE_AND_TIME = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(MONTHS, 1)}

_ENVELOPE = re.compile(rf"\[(?:{_CHANNELS}) [^\]\n]*{_DATE_AND_TIME}[^\]\n]*\]")
# A zone is required: without one this is how log lines open.
_STAMP = re.compile(rf"\[(?:[A-Z][a-z]{{2}} )?{_DATE_AND_TIME}(?::\d\d)? ?[A-Z][A-Za-z0-9_/:+-]*\]")
_CLOSING = re.compile(r"Current time: .*|.*<system-reminder>(?P<inside>[^<]*)</system-reminder>")
_DATE = re.compile(
    r"(?P<iso>\d{4}-\d\d-\d\d)"
    rf"|(?P<month>{'|'.join(_MONTH_NUMBERS)})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{{4}})"
)


def tells_its_time(text: str, moment: Moment) -> bool:
    """Tells whether a message that arrived at `moment` already says when that was."""
    opening = text[:_ENDS].lstrip()
    if _ENVELOPE.match(opening):
        return True
    if (stamp := _STAMP.match(opening)) and _is_near(stamp[0], moment):
        return True
    last_line = text[-_ENDS:].rstrip().rpartition("\n")[2]
    closing = _CLOSING.fullmatch(last_line)
    told = closing and (closing["inside"] or last_line)
    return bool(told and re.search(r"\d:\d\d", told) and _is_near(told, moment))


def _is_near(text: str, moment: Moment) -> bool:
    found = _DATE.search(text)
    if not found:
        return False
    try:
        if found["iso"]:
            day = date.fromisoformat(found["iso"])
        else:
            day = date(int(found["year"]), _MONTH_NUMBERS[found["month"]], int(found["day"]))
    except ValueError:
        return False
    return abs((day - moment.local.date()).days) <= 1


_LONGEST = 120
_SHAPES = {
    "weekday": r"[A-Z][a-z]{2}",
    "date": r"\d{4}-\d\d-\d\d",
    "time": r"\d\d:\d\d(?::\d\d)?",
    "zone": r"[A-Z]{3,4}(?:[+-][\d:]+)?",
    "timezone": r"[\w/+-]+",
    "later": r"(?:\d+ [a-z]+(?: and \d+ [a-z]+)? later\. )?",
    "now": r"It is \w+, \w+ \d+, \d{4}, \d+:\d\d [AP]M [\w:+-]+\.",
    "elapsed": r"\+\d+[dhm](?: \d+[hm])*",
}


def _shape(pieces: tuple[Piece, ...]) -> str:
    return "".join(re.escape(piece.literal) + _SHAPES.get(piece.field or "", "") for piece in pieces)


@lru_cache(maxsize=64)
def _stamps(style: str) -> tuple[tuple[str, ...], re.Pattern[str]]:
    """Returns stamps' first characters and their pattern. One with no opening mark could be the answer."""
    prefixes = [style_named(name).before for name in ("default", "weekday", style) if style != OFF]
    marked = [p for p in prefixes if p and p[0].literal and all(piece.field != "at" for piece in p)]
    shapes = "|".join(_shape(pieces).removesuffix(r"\ ") for pieces in marked)
    return tuple(pieces[0].literal[0] for pieces in marked), re.compile(rf"\s*(?:{shapes or '(?!)'})\s*")


def strip_stamp(text: str, style: str | None) -> str:
    """Removes a copied stamp from a reply, unless that is all of it. Other messages have no `style`."""
    found = _stamps(style)[1].match(text[:_LONGEST]) if style else None
    return (text[found.end() :] or text) if found else text


class StampStripper:
    """Applies `strip_stamp` to a stream, holding back the opening only while it could be a stamp."""

    def __init__(self, style: str) -> None:
        self._style = style
        self._held: str | None = ""

    def feed(self, text: str) -> str:
        if self._held is None:
            return text
        self._held += text
        opening = self._held.lstrip()
        could_be = not opening or opening.startswith(_stamps(self._style)[0])
        decided = len(self._held) >= _LONGEST or strip_stamp(self._held, self._style) != self._held
        return self.flush() if decided or not could_be else ""

    def flush(self) -> str:
        held, self._held = self._held, None
        return strip_stamp(held or "", self._style)
