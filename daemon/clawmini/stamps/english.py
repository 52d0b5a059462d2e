"""strftime in English. The C library's depends on the locale and differs between systems."""

import re
from collections.abc import Callable

from clawmini.stamps.moment import Moment

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip

DIRECTIVE = re.compile(r"%(-?)(.?)", re.DOTALL)
_SHORTHANDS = {
    "F": "%Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y", "x": "%m/%d/%y",
    "X": "%H:%M:%S", "r": "%I:%M:%S %p", "c": "%a %b %e %H:%M:%S %Y",
}  # fmt: skip
_NUMERIC = set("YymdeHIMSfjuwUWVGz%")  # the same in every locale
_WORDS: dict[str, Callable[[Moment], str]] = {
    "a": lambda moment: WEEKDAYS[moment.local.weekday()][:3],
    "A": lambda moment: WEEKDAYS[moment.local.weekday()],
    "b": lambda moment: MONTHS[moment.local.month - 1][:3],
    "B": lambda moment: MONTHS[moment.local.month - 1],
    "p": lambda moment: "AM" if moment.local.hour < 12 else "PM",
    "s": lambda moment: str(int(moment.instant.timestamp())),
    "Z": lambda moment: moment.zone_label,
}
LETTERS = _NUMERIC | _WORDS.keys() | _SHORTHANDS.keys()


def letters_of(pattern: str) -> set[str]:
    """The directives in a pattern, with each shorthand's own in its place."""
    found: set[str] = set()
    for _, letter in DIRECTIVE.findall(pattern):
        found |= letters_of(_SHORTHANDS[letter]) if letter in _SHORTHANDS else {letter}
    return found


def strftime(pattern: str, moment: Moment) -> str:
    local = moment.local

    def fill(directive: re.Match[str]) -> str:
        unpadded, letter = directive.groups()
        if letter in _SHORTHANDS:
            return strftime(_SHORTHANDS[letter], moment)
        text = _WORDS[letter](moment) if letter in _WORDS else local.strftime(f"%{letter}")
        return (text.lstrip("0 ") or "0") if unpadded else text

    return DIRECTIVE.sub(fill, pattern)
