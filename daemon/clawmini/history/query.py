"""Reads what a person searches for, and finds it in a message's text."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from functools import cached_property, lru_cache
from itertools import accumulate, islice
from typing import NamedTuple

Span = tuple[int, int]

_SHORTEST_PREFIX = 3  # letters; a shorter word matches whole, unless it ends in *
_MOST_SPANS = 1000
_TERM = r'(?<!\S)["“]([^"“”]+)["”]|(\S+)'
_ACCENTS = "[\u0300-\u036f\ufe0f]"
_STROKES = dict(zip("øłđħı’", "oldhi'", strict=True))  # Unicode does not take these apart
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul do not put spaces around every word, so each
# character is indexed as a word, and a word is looked for as a phrase.
_UNSPACED = (
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)


def _bare(text: str) -> str:
    text = re.sub(_ACCENTS, "", unicodedata.normalize("NFKD", text).casefold())
    for stroked, plain in _STROKES.items():  # `translate` takes longer than all the rest
        text = text.replace(stroked, plain)
    return text


_bare_letter = lru_cache(maxsize=10_000)(_bare)


def fold(text: str) -> str:
    """Removes case and accents."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", _bare(text))


def words(text: str) -> str:
    """Returns a text as the index takes it."""
    return text if text.isascii() else " ".join(re.split(f"({_UNSPACED})", fold(text)))


class Term(NamedTuple):
    """A word or a quoted phrase, folded."""

    text: str
    is_prefix: bool

    @property
    def is_indexed(self) -> bool:
        return any(map(str.isalnum, self.text))

    @property
    def pattern(self) -> str:
        """Matches the term in a text without case and accents."""

        def edge(letter: str, boundary: str) -> str:
            is_spaced = letter.isascii() or not re.match(_UNSPACED, letter)
            return boundary if letter.isalnum() and is_spaced else ""

        first, *others = _bare(self.text).split() or [self.text]
        # What comes before the first letter is checked after it, so that the search can skip to that letter.
        start = re.escape(first[0]) + edge(self.text[0], r"(?<![^\W_].)")
        end = edge(self.text[-1], r"[^\W_]*" if self.is_prefix else r"(?![^\W_])")
        return start + r"[\W_]+".join(map(re.escape, (first[1:], *others))) + end


class Query:
    """Terms that a message must all hold."""

    def __init__(self, text: str) -> None:
        self.terms: list[Term] = []
        for phrase, word in re.findall(_TERM, fold(text.replace("\0", " "))):
            if word.endswith("*") and word[:-1].isalnum():
                self.terms.append(Term(word[:-1], True))
            elif word or phrase.strip():
                is_prefix = word.isalnum() and len(word) >= _SHORTEST_PREFIX
                self.terms.append(Term(word or phrase.strip(), is_prefix))
        pieces = [piece for term in self.terms for piece in term.text.split()]
        # The index knows no punctuation, so these are checked in the text.
        self.literals = [piece for piece in pieces if not (piece.isascii() and piece.isalnum())]

    def has_literals(self, text: str) -> bool:
        return all(map(fold(text).__contains__, self.literals))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(term.pattern for term in self.terms))

    def spans(self, text: str) -> list[Span]:
        """Returns where the terms are in a text, in order."""
        if not self.terms:
            return []
        letters = [] if text.isascii() else list(map(_bare_letter, text))
        bare = "".join(letters) if letters else text.lower()
        spans = [match.span() for match in islice(self._pattern.finditer(bare), _MOST_SPANS)]
        if len(bare) == len(text) and all(letters):  # each letter is still in its place
            return spans
        starts = [0, *accumulate(map(len, letters))]
        return [
            (bisect_right(starts, start) - 1, max(bisect_left(starts, end), bisect_right(starts, end) - 1))
            for start, end in spans
        ]

    def excerpt(self, text: str, length: int) -> str:
        """Returns about `length` characters on one line, from where the most different matches are."""
        text = " ".join(text.split())
        if len(text) <= length:
            return text
        spans, lead = self.spans(text), length // 4

        def variety(at: int) -> int:
            near = (span for span in spans[at : at + 20] if span[1] <= spans[at][0] + length - lead)
            return len({text[start:end].lower() for start, end in near})

        first = spans[max(range(len(spans)), key=variety) if spans[1:] else 0][0] if spans else 0
        start = max(0, min(first - lead, len(text) - length))
        if start:
            start = text.find(" ", start, min(first, start + lead)) + 1 or start
        end = start + length
        return "…" * bool(start) + text[start:end] + "…" * (end < len(text))
