"""Hides the stamps that a model copies into its reply. The stored row keeps them.

A copy is hidden at the start of the reply, or just after its inline `<think>` block. A kind of stamp that
follows a message is also hidden at the end. Anywhere else, the model may be quoting a message.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from clawmini.stamps.style import Piece, style_named

_THINK, _END_THINK = "<think>", "</think>"
_TAG = "<system-reminder>"  # around the "reminder" style, and around the stamp of a tool's result
_TAGGED = rf"{_TAG}(?=[^<]*\d:\d\d)[^<]*</system-reminder>"
_LONGEST = 200  # the most characters in a copied stamp, and so the most that a stream holds back
_LOOKAHEAD = 8  # characters after a match that show that it will not grow


class _Shapes(NamedTuple):
    openings: tuple[str, ...]  # the literal text that each kind of stamp starts with
    pattern: re.Pattern[str]


def _shapes(*stamps: tuple[Piece, ...], ending: str) -> _Shapes:
    """Compiles a pattern for stamps. It skips one with no literal text at an end: that may be an answer."""
    marked = [
        pieces
        for pieces in stamps
        if any(piece.shape for piece in pieces)
        and (pieces[0].literal.strip() or (pieces[-1].literal.strip() and not pieces[-1].shape))
    ]
    patterns = ("".join(re.escape(piece.literal) + piece.shape for piece in pieces) for pieces in marked)
    either = "|".join([_TAGGED, *(re.sub(r"^(\\\s)+|(\\\s)+$", "", pattern) for pattern in patterns)])
    openings = (_TAG, *(pieces[0].literal.lstrip() for pieces in marked))
    return _Shapes(openings, re.compile(f"(?:{either}){ending}"))


@lru_cache(maxsize=64)
def _leading(style: str) -> _Shapes:
    own = style_named(style)
    return _shapes(
        style_named("default").before, style_named("weekday").before, own.before, own.after, ending=r"\s*"
    )


@lru_cache(maxsize=64)
def _trailing(style: str) -> _Shapes:
    return _shapes(style_named(style).after, ending=r"\Z")


def _may_open(text: str, openings: tuple[str, ...]) -> bool:
    return any(text.startswith(opening) or opening.startswith(text) for opening in openings)


class StampStripper:
    """Strips a streamed reply, holding text back only while it could be a stamp."""

    def __init__(self, style: str) -> None:
        self._leading, self._trailing = _leading(style), _trailing(style)
        self._step = self._at_start
        self._held = ""
        self._is_over = False

    def feed(self, text: str) -> str:
        """Returns what can be shown now."""
        self._held += text
        return self._step()

    def flush(self, text: str = "") -> str:
        """Takes the reply's last text, and returns all that is left to show."""
        self._is_over = True
        return self.feed(text)

    def _release(self, length: int) -> str:
        shown, self._held = self._held[:length], self._held[length:]
        return shown

    def _at_start(self) -> str:
        opening = self._held.lstrip()
        if opening.startswith(_THINK):
            self._step = self._in_thinking
        elif self._is_over or not _THINK.startswith(opening):
            self._step = self._at_answer
        else:
            return ""
        return self._step()

    def _in_thinking(self) -> str:
        end = self._held.find(_END_THINK)
        if end < 0:
            return self._release(
                len(self._held) if self._is_over else max(0, len(self._held) - len(_END_THINK))
            )
        self._step = self._after_thinking
        return self._release(end + len(_END_THINK)) + self._step()

    def _after_thinking(self) -> str:
        shown = self._release(len(self._held) - len(self._held.lstrip()))
        if self._held:
            self._step = self._at_answer
            return shown + self._step()
        return shown

    def _at_answer(self) -> str:
        rest = self._held.lstrip()
        while _may_open(rest, self._leading.openings):
            found = self._leading.pattern.match(rest[:_LONGEST])
            if not self._is_over and len(rest) < (found.end() + _LOOKAHEAD if found else _LONGEST):
                return ""
            if not found:
                break
            rest = rest[found.end() :].lstrip()
        if not rest:  # a reply that is only a stamp is the answer
            return self._release(len(self._held))
        if rest != self._held.lstrip():
            self._held = rest
        self._step = self._in_answer
        return self._release(len(self._held) - len(rest) + 1) + self._step()

    def _in_answer(self) -> str:
        text = self._held.rstrip()
        recent = max(0, len(text) - _LONGEST)
        if self._is_over:
            found = self._trailing.pattern.search(text, recent)
            return text[: found.start()].rstrip() if found else self._release(len(self._held))
        firsts = {opening[:1] for opening in self._trailing.openings}
        starts = (at for at in range(recent, len(text)) if text[at] in firsts or "" in firsts)
        start = next((at for at in starts if _may_open(text[at:], self._trailing.openings)), len(text))
        return self._release(len(text[:start].rstrip()))


def strip_stamp(text: str, style: str | None) -> str:
    """Strips a whole reply. With no `style`, as for a message that is not a reply, nothing changes."""
    if not style:
        return text
    return StampStripper(style).flush(text)


def strip_thinking(text: str) -> str:
    """Removes the `<think>` block that some models write at the start of a reply's text."""
    _, closed, answer = text.partition(_END_THINK)
    return answer.lstrip() if closed and text.lstrip().startswith(_THINK) else text
