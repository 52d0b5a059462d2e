"""Small models copy the stamp to the front of their replies. The row keeps it; no view shows it."""

import re
from functools import lru_cache

from clawmini.stamps.style import OFF, Piece, style_named

_LONGEST = 120
_SHAPES = {
    "weekday": r"[A-Z][a-z]{2}",
    "date": r"\d{4}-\d\d-\d\d",
    "time": r"\d\d:\d\d(?::\d\d)?",
    "zone": r"[A-Z]{3,4}(?:[+-][\d:]+)?",
    "timezone": r"[\w/+-]+",
    "elapsed": r"\+\d+[dhm](?: \d+[hm])*",
}


def _shape(pieces: tuple[Piece, ...]) -> str:
    return "".join(re.escape(piece.literal) + _SHAPES.get(piece.field or "", "") for piece in pieces)


@lru_cache(maxsize=64)
def _stamps(style: str) -> tuple[tuple[str, ...], re.Pattern[str]]:
    """How stamps open, and how they look. A stamp with no opening mark could be the answer itself."""
    prefixes = [style_named(name).before for name in ("default", "weekday", style) if style != OFF]
    marked = [p for p in prefixes if p and p[0].literal and all(piece.field != "at" for piece in p)]
    shapes = "|".join(_shape(pieces).removesuffix(r"\ ") for pieces in marked)
    return tuple(pieces[0].literal[0] for pieces in marked), re.compile(rf"\s*(?:{shapes or '(?!)'})\s*")


def without_stamp(text: str, style: str | None) -> str:
    """Only a model's reply has a style. One that is just a stamp stays whole: it tells the time."""
    found = _stamps(style)[1].match(text[:_LONGEST]) if style else None
    return (text[found.end() :] or text) if found else text


class StampHider:
    """`without_stamp` for a stream: holds back the opening only while it could be a stamp."""

    def __init__(self, style: str) -> None:
        self._style = style
        self._held: str | None = ""

    def feed(self, text: str) -> str:
        if self._held is None:
            return text
        self._held += text
        opening = self._held.lstrip()
        could_be = not opening or opening.startswith(_stamps(self._style)[0])
        decided = len(self._held) >= _LONGEST or without_stamp(self._held, self._style) != self._held
        return self.flush() if decided or not could_be else ""

    def flush(self) -> str:
        held, self._held = self._held, None
        return without_stamp(held or "", self._style)
