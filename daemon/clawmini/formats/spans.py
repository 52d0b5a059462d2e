"""Finds where values lie in JSON, so that a stamp can be spliced in and every other byte left alone."""

import json
import re
from itertools import accumulate, count
from typing import Any, TypeVar

import msgspec

from clawmini import limits
from clawmini.errors import ClawminiError

T = TypeVar("T")
Span = tuple[int, int]
Edit = tuple[int, int, bytes]  # the bytes between two offsets, and what replaces them

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_VALUE = msgspec.json.Decoder()
_KEY = re.compile(rb'\s*+[{,]\s*+"(?:[^"\\]++|\\.)*+"\s*+:\s*+')
_CLOSE = re.compile(rb"\s*+\{?\s*+\}\s*+")
_CHARACTER = rb"(?:\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|[^\\][\x80-\xbf]*+)"  # of a string
NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
DEPTH_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


class UnknownShapeError(Exception):
    """Valid JSON, but not a conversation as we know them."""


def loads(data: bytes) -> Any:
    try:
        return _VALUE.decode(data)
    except msgspec.DecodeError:
        # JavaScript clients cut emoji in half, and only the standard library reads the result.
        return json.loads(data.decode())


def dumps(value: object, *, sort: bool = False) -> bytes:
    try:
        return msgspec.json.encode(value, order="sorted" if sort else None)
    except UnicodeEncodeError:  # half an emoji has no UTF-8 form, and is written as an escape
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort)
        return text.encode(errors="backslashreplace")


def fields(data: bytes, span: Span) -> dict[str, Span]:
    """Finds the values of an object, by their keys."""
    at, end = span
    found = {}
    for key, value in _split(_OBJECT, memoryview(data)[at:end]).items():
        if not (gap := _KEY.match(data, at, end)):
            raise UnknownShapeError
        at = gap.end() + len(value)
        found[key] = (gap.end(), at)
    if not _CLOSE.fullmatch(data, at, end):  # a key came twice
        raise UnknownShapeError
    return found


def objects(data: bytes, span: Span) -> list[Span]:
    """Finds the items of an array of objects."""
    at, end = span
    if end - at > limits.MESSAGES and data.count(b",", at, end) > limits.MESSAGES:
        _count_objects(memoryview(data)[at:end])
    values = _split(_ARRAY, memoryview(data)[at:end])
    found = []
    for size in map(len, values):
        start = data.find(b"{", at, end)
        at = start + size
        if start < 0 or at >= end or data[at - 1] != 125:  # "}"
            raise UnknownShapeError
        found.append((start, at))
    return found


def locate(data: bytes, path: tuple[str | int, ...], split: dict[Span, Any] | None = None) -> Span:
    """Finds the value at a path of keys and indexes. `split` keeps the work for other paths in this data."""
    span, split = (0, len(data)), {} if split is None else split
    for step in path:
        if span not in split:
            split[span] = fields(data, span) if isinstance(step, str) else objects(data, span)
        span = split[span][step]
    return span


def add_field(data: bytes, path: tuple[str | int, ...], name: str, value: object) -> Edit:
    """Returns the edit that adds a last field to the object at a path."""
    start, end = locate(data, path)
    comma = b"," if data[start + 1 : end - 1].strip() else b""
    return end - 1, end - 1, comma + dumps({name: value})[1:-1]


def advance(data: bytes, at: int, characters: int) -> int:
    """Returns the offset that lies so many characters further on in a JSON string."""
    found = re.compile(b"%b{%d}+" % (_CHARACTER, characters)).match(data, at)
    return found.end() if found else at


def edited(data: bytes, edits: list[Edit]) -> bytes:
    """Applies edits, which are in order."""
    view, done = data if len(data) < 4096 * len(edits) else memoryview(data), 0  # small copies beat views
    pieces: list[bytes | memoryview] = []
    for start, end, replacement in edits:
        pieces += view[done:start], replacement
        done = end
    return b"".join([*pieces, view[done:]]) if edits else data


def _count_objects(array: memoryview) -> None:
    """Refuses too many items, before millions of tiny items have each become an object."""
    numbers = count(1)

    class Counted(msgspec.Struct):
        def __post_init__(self) -> None:
            check_count(next(numbers))

    _split(msgspec.json.Decoder(list[Counted]), _masked(array))


def check_count(messages: int) -> None:
    if messages > limits.MESSAGES:
        raise ClawminiError(f"the request has more than the limit of {limits.MESSAGES:,} messages", 413)


def check_depth(data: bytes, above: int) -> None:
    """Refuses a value that nests too deeply, counting the `above` levels that it lies in."""
    allowed = limits.JSON_DEPTH - above
    if data.count(b"[") + data.count(b"{") > allowed:
        outside_strings = b"".join(data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
        steps = map(DEPTH_STEPS.__getitem__, outside_strings.translate(None, NOT_BRACKETS))
        if max(accumulate(steps), default=0) > allowed:
            raise too_deep()


def too_deep() -> ClawminiError:
    return ClawminiError(f"the JSON is nested deeper than the limit of {limits.JSON_DEPTH}")


def _masked(data: bytes | memoryview) -> bytes:
    """Replaces each half of an emoji by an escape of the same length, which msgspec can read."""
    return bytes(data).replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")


def _split(decoder: "msgspec.json.Decoder[T]", data: bytes | memoryview) -> T:
    try:
        try:
            return decoder.decode(data)
        except msgspec.DecodeError:
            return decoder.decode(_masked(data))
    except msgspec.ValidationError:
        raise UnknownShapeError from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ClawminiError(f"the request is not valid JSON: {error}") from None
    except RecursionError:
        raise too_deep() from None
