"""Turns a moment into the text that goes before and after a message."""

import re
from collections.abc import Callable
from functools import lru_cache
from string import Formatter
from typing import NamedTuple

from clawmini.errors import ClawminiError, suggest
from clawmini.stamps.moment import Moment
from clawmini.times import MONTHS, WEEKDAYS

OFF = "off"
NAMED = {
    OFF: "",
    "default": "[{date} {time} {zone}] ",
    "weekday": "[{weekday} {date} {time} {zone}] ",
    "words": "[{later}{now}] ",
    "reminder": "{message}\n\n<system-reminder>{at:%a %b %d %Y %T GMT%z} ({timezone})</system-reminder>",
}
LONGEST_TEMPLATE = 500

_DIRECTIVE = re.compile(r"%(-?)(.?)", re.DOTALL)
_SHORTHANDS = {
    "F": "%Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y", "x": "%m/%d/%y",
    "X": "%H:%M:%S", "r": "%I:%M:%S %p", "c": "%a %b %e %H:%M:%S %Y",
}  # fmt: skip
_NUMERIC = set("YymdeHIMSfjuwUWVGz%")  # the same in every locale
_NAMES: dict[str, Callable[[Moment], str]] = {
    "a": lambda moment: WEEKDAYS[moment.local.weekday()][:3],
    "A": lambda moment: WEEKDAYS[moment.local.weekday()],
    "b": lambda moment: MONTHS[moment.local.month - 1][:3],
    "B": lambda moment: MONTHS[moment.local.month - 1],
    "p": lambda moment: "AM" if moment.local.hour < 12 else "PM",
    "s": lambda moment: str(int(moment.instant.timestamp())),
    "Z": lambda moment: moment.zone_label,
}
_ZONE_SHAPE = r"[A-Z]{3,4}(?:[+-][\d:]+)?"
_DIRECTIVE_SHAPES = dict.fromkeys("aAbBp", "[A-Z][a-zM]++") | {
    "Y": r"\d{4}", "G": r"\d{4}", "j": r"\d{1,3}+", "f": r"\d{1,6}+", "s": r"\d++", "z": r"[+-]\d{4}",
    "Z": _ZONE_SHAPE, "%": "%",
}  # fmt: skip
_LETTERS = _NUMERIC | _NAMES.keys() | _SHORTHANDS.keys()


def _letters_of(pattern: str) -> set[str]:
    """Returns the letters of a pattern's directives, with shorthands such as %F expanded."""
    found: set[str] = set()
    for _, letter in _DIRECTIVE.findall(pattern):
        found |= _letters_of(_SHORTHANDS[letter]) if letter in _SHORTHANDS else {letter}
    return found


def _strftime(pattern: str, moment: Moment) -> str:
    """Formats a moment in English. The C library's output depends on the locale and the system."""
    local = moment.local

    def fill(directive: re.Match[str]) -> str:
        unpadded, letter = directive.groups()
        if letter in _SHORTHANDS:
            return _strftime(_SHORTHANDS[letter], moment)
        text = _NAMES[letter](moment) if letter in _NAMES else local.strftime(f"%{letter}")
        return (text.lstrip("0 ") or "0") if unpadded else text

    return _DIRECTIVE.sub(fill, pattern)


def _strftime_shape(pattern: str) -> str:
    """Returns a regular expression for whatever `_strftime` makes of a pattern."""
    literal, *rest = _DIRECTIVE.split(pattern)
    shape = re.escape(literal)
    for letter, literal in zip(rest[1::3], rest[2::3], strict=True):
        shape += (
            _strftime_shape(_SHORTHANDS[letter])
            if letter in _SHORTHANDS
            else _DIRECTIVE_SHAPES.get(letter, r" ?\d{1,2}+")
        )
        shape += re.escape(literal)
    return shape


def _units(moment: Moment) -> list[tuple[int, str]]:
    """Splits the elapsed time into days, hours and minutes, without those that are zero."""
    hours, minutes = divmod(moment.elapsed // 60, 60)
    days, hours = divmod(hours, 24)
    return [(count, unit) for count, unit in ((days, "day"), (hours, "hour"), (minutes, "minute")) if count]


def _elapsed(moment: Moment) -> str:
    return "+" + (" ".join(f"{count}{unit[0]}" for count, unit in _units(moment)) or "0m")


def _later(moment: Moment) -> str:
    """Says the elapsed time as a sentence, to the minute under a day and else to the hour."""
    units = [(count, unit) for count, unit in _units(moment) if unit != "minute" or moment.elapsed < 86_400]
    words = " and ".join(f"{count} {unit}{'s' * (count > 1)}" for count, unit in units)
    return f"{words} later. " if words else ""


_NOW = "It is %A, %B %-d, %Y, %-I:%M %p %Z."


class _Field(NamedTuple):
    fill: Callable[[Moment], str]
    shape: str  # a regular expression for whatever `fill` returns


_FIELDS = {
    "weekday": _Field(_NAMES["a"], r"[A-Z][a-z]{2}"),
    "date": _Field(lambda moment: moment.local.date().isoformat(), r"\d{4}-\d\d-\d\d"),
    "time": _Field(lambda moment: moment.local.time().isoformat("minutes"), r"\d\d:\d\d(?::\d\d)?"),
    "zone": _Field(_NAMES["Z"], _ZONE_SHAPE),
    "timezone": _Field(lambda moment: moment.timezone, r"[\w/+-]+"),
    "elapsed": _Field(_elapsed, r"\+\d+[dhm](?: \d+[hm])*"),
    "later": _Field(_later, r"(?:\d+ [a-z]+(?: and \d+ [a-z]+)? later\. )?"),
    "now": _Field(lambda moment: _strftime(_NOW, moment), _strftime_shape(_NOW)),
}


class Piece(NamedTuple):
    """Literal text, and the field that follows it."""

    literal: str
    field: str | None
    pattern: str

    def fill(self, moment: Moment) -> str:
        if self.field == "at":
            return self.literal + _strftime(self.pattern, moment)
        return self.literal + (_FIELDS[self.field].fill(moment) if self.field in _FIELDS else "")

    @property
    def shape(self) -> str:
        """A regular expression for what the field gives."""
        return _FIELDS[self.field].shape if self.field in _FIELDS else _strftime_shape(self.pattern)


class Style(NamedTuple):
    """A parsed template, split at the place where the message goes."""

    name: str  # a key of NAMED, or the template itself
    before: tuple[Piece, ...]
    after: tuple[Piece, ...]
    shows_date: bool
    shows_weekday: bool  # by name: a model cannot be expected to know what %u or %w counts from

    def stamp(self, moment: Moment) -> tuple[str, str]:
        """Returns the text before and the text after a message. The message itself is never formatted."""
        return (
            "".join([piece.fill(moment) for piece in self.before]),
            "".join([piece.fill(moment) for piece in self.after]),
        )


@lru_cache(maxsize=64)
def style_named(name: str) -> Style:
    """Returns a named style, or the style of a template."""
    pieces = _parse(NAMED.get(name, name))
    fields = [piece.field for piece in pieces]
    patterns = [_NOW if piece.field == "now" else piece.pattern for piece in pieces]
    letters = {letter for pattern in patterns for letter in _letters_of(pattern)}
    if name != OFF and not (
        {"weekday", "date", "time", "elapsed", "later"} & set(fields) or letters - set("%zZ")
    ):
        hint = suggest(name, ["true", "false", "weekday", "words", "reminder"])
        raise ClawminiError(
            'use true, false, "weekday", "words", "reminder" or a template with a time field such as {time}'
            + hint
        )
    if fields.count("message") > 1:
        raise ClawminiError("a template can hold {message} only once")
    split = fields.index("message") + 1 if "message" in fields else len(pieces)
    shows_date = "date" in fields or all(letters & set(part) for part in ("Yy", "mbB", "de"))
    shows_weekday = "weekday" in fields or bool(letters & set("aA"))
    return Style(name, tuple(pieces[:split]), tuple(pieces[split:]), shows_date, shows_weekday)


def style_for(timestamp_prefix: bool | str) -> Style:
    """Returns the style for a value of the `timestampPrefix` setting."""
    if isinstance(timestamp_prefix, str):
        return style_named(timestamp_prefix)
    return style_named("default" if timestamp_prefix else OFF)


def _parse(template: str) -> list[Piece]:
    if len(template) > LONGEST_TEMPLATE:
        raise ClawminiError(f"a template can have at most {LONGEST_TEMPLATE} characters")
    try:
        parsed = list(Formatter().parse(template))
    except ValueError:
        raise ClawminiError("the template has an unmatched brace; write {{ or }} for a brace") from None
    known = [*_FIELDS, "at", "message"]
    for _, field, pattern, conversion in parsed:
        if field is not None and field not in known:
            raise ClawminiError(f"unknown template field {{{field}}}{suggest(field, known)}")
        if conversion or bool(pattern) != (field == "at"):
            raise ClawminiError("only {at:...} takes a format, and it needs one, such as {at:%H:%M}")
        if unknown := _letters_of(pattern or "") - _LETTERS:
            raise ClawminiError(f"unknown directive %{min(unknown)} in {{at:...}}")
    return [Piece(literal, field, pattern or "") for literal, field, pattern, _ in parsed]
