"""Reads JSON with comments, and adds or removes a member without touching any other character."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_STRING = r'(?P<string>"(?:\\.|[^"\\\n])*+"?)'
_COMMENT = r"(?://|#)[^\r\n]*|/\*.*?(?:\*/|\Z)"
_GAP = re.compile(r"[\s:,]*")
_REST_OF_LINE = re.compile(rf"(?:[ \t]|{_COMMENT})*+(?=\r?\n)", re.DOTALL)


class _Member(NamedTuple):
    start: int
    value: int  # where the value starts
    end: int


def _blanked(pattern: str, text: str) -> str:
    """Replaces each match outside a string with spaces, so that positions stay the same."""
    either = re.compile(f"{_STRING}|{pattern}", re.DOTALL)
    return either.sub(lambda found: found["string"] or re.sub(".", " ", found[0]), text)


def _without_comments(text: str) -> str:
    return _blanked(rf"\A\ufeff|{_COMMENT}", text)


def stripped(text: str) -> str:
    """Blanks comments and trailing commas, so that an error keeps its line and column."""
    return _blanked(r",(?=\s*[}\]])", _without_comments(text))


def loads(text: str) -> Any:
    plain = stripped(text)
    return json.loads(plain) if plain.strip() else {}


def _members(plain: str, brace: int) -> dict[str, _Member]:
    def skip(at: int) -> int:
        return at + len(_GAP.match(plain, at)[0])  # type: ignore[index]  # it can match nothing

    members, start, decode = {}, skip(brace + 1), json.JSONDecoder().raw_decode
    while plain[start] != "}":
        key, key_end = decode(plain, start)
        members[key] = _Member(start, skip(key_end), decode(plain, skip(key_end))[1])
        start = skip(members[key].end)
    return members


def _descend(plain: str, keys: Sequence[str]) -> tuple[int, int]:
    """Follows keys while they name objects. Returns the last object's position, and its depth."""
    brace = plain.index("{")
    for depth, key in enumerate(keys):
        member = _members(plain, brace).get(key)
        if member is None or plain[member.value] != "{":
            return brace, depth
        brace = member.value
    return brace, len(keys)


def insert(text: str, keys: Sequence[str], value: object) -> str:
    """Adds a value, and any objects on the way to it, as the first member and in the file's own layout."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if not stripped(text).strip():
        text += f"{newline * bool(text.strip())}{{}}{newline}"
    plain = stripped(text)
    brace, depth = _descend(plain, keys[:-1])
    nested: Any = value
    for key in reversed(keys[depth:]):
        nested = {key: nested}
    others, line_end = _members(plain, brace), _REST_OF_LINE.match(text, brace + 1)
    if others and not line_end:
        at = min(member.start for member in others.values())
        return f"{text[:at]}{json.dumps(nested)[1:-1]}, {text[at:]}"
    step = found[1] if (found := re.search(r'^([ \t]+)"', plain, re.MULTILINE)) else "  "
    lines = json.dumps(nested, indent=step).splitlines()[1:-1]
    added = "".join(f"{newline}{step * depth}{line}" for line in lines) + "," * bool(others)
    if line_end:
        return text[: line_end.end()] + added + text[line_end.end() :]
    return f"{text[: brace + 1]}{added}{newline}{step * depth}{text[brace + 1 :]}"


def remove(text: str, keys: Sequence[str]) -> str:
    """Removes a member with its comma. An object that has a comment in it stays."""
    plain, with_commas = stripped(text), _without_comments(text)
    start, _, end = _members(plain, _descend(plain, keys[:-1])[0])[keys[-1]]
    if text[start:end] != with_commas[start:end]:
        return text
    before, after = text[:start], text[end:]
    if with_commas[end:].lstrip().startswith(","):
        comma = with_commas.index(",", end)
        after = text[end:comma] + text[comma + 1 :]
    elif (previous := with_commas[:start].rstrip()).endswith(","):
        before = text[: len(previous) - 1] + text[len(previous) : start]
    after = after.lstrip(" \t")
    if after.startswith(("\n", "\r\n")):
        before = re.sub(r"(\r?\n)?[ \t]*\Z", "", before, count=1)
    return before + after
