"""Pairs a request's messages with those of one earlier call.

Pairing walks back from a message that both hold, for as long as the two sides agree. Past a break, it goes
on from messages that occur equally often on both sides.
"""

import re
from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache

from clawmini.core.entry import Entry
from clawmini.core.request import Request
from clawmini.history import messages
from clawmini.history.calls import Candidate
from clawmini.history.database import Connection
from clawmini.history.layouts import shared_start
from clawmini.history.messages import Row

_WORD = re.compile(r"[^\W_\u3040-\u9fff]+|[\u3040-\u9fff]")  # Chinese and Japanese have no spaces
_MOST_CHARACTERS = 200_000
_MOST_WORDS = 300


class Pairing:
    """Lays the request's history, which is its entries before `end`, over the messages of a candidate."""

    def __init__(
        self,
        db: Connection,
        request: Request,
        end: int,
        candidate: Candidate,
        stored: list[Row],
        digests: list[int],
    ) -> None:
        self.candidate, self.stored = candidate, stored
        self.rows: list[Row | None] = [None] * len(request.entries)
        self.unchanged = range(0)  # indexes that have the same bytes on both sides
        self.loose = 0  # pairs that only resemble each other
        self.vague: set[int] = set()  # indexes of calls and results that would fit any agent's
        self.missing: list[int] = []  # indexes of the history's messages that have no pair
        self._db, self._request, self._end = db, request, end
        self._digests = digests  # of the stored messages, less the reply
        self._break = (end - 1, len(stored) - 1)

    def walk_from(self, here: int, there: int) -> None:
        """Pairs the request's messages from index `here` back with the stored ones from `there` back."""
        self._break = self._walk(here, self.stored, there)
        self._add_ancestors(*self._break)
        self._count(self._break[0] + 1)

    def fill_gaps(self) -> None:
        """Pairs what lies before the first break, across dropped, added and changed messages."""
        entries, stored, (last, latest) = self._request.entries, self.stored, self._break
        anchors = _pair_by_count(*_looks(entries[: last + 1], stored[: latest + 1]))
        for here, there in sorted(anchors.items(), reverse=True):
            if here > last or there > latest or self.rows[here]:
                continue
            ahead = 1  # a changed message can follow it too
            while here + ahead <= last and there + ahead <= latest and not self.rows[here + ahead]:
                if not self._pair(here + ahead, stored[there + ahead]):
                    break
                ahead += 1
            last, latest = self._walk(here, stored, there)
            self._add_ancestors(last, latest)
        self._count(self._end)

    @property
    def proven(self) -> bool:
        """Whether a pair shares what no two messages share by chance."""
        return any(
            entry.evidence == row.evidence if entry.evidence else entry.identified and entry.key == row.key
            for entry, row in zip(reversed(self._request.entries), reversed(self.rows), strict=True)
            if row and not entry.summarises
        )

    def _count(self, end: int) -> None:
        entries, rows = self._request.entries, self.rows
        self.missing = [at for at in range(end) if not rows[at] and entries[at].role != "system"]

    def _walk(self, here: int, stored: list[Row], there: int) -> tuple[int, int]:
        """Returns the indexes at which the two sides stop agreeing. Background can come and go.

        A message that was in doubt is revised background, and its absence is a break like any other.
        """
        entries, first = self._request.entries, self._request.prompt_length
        its_first = next((at for at, row in enumerate(stored) if not row.is_background), 0)
        shared = None
        while here >= 0 and there >= 0:
            if here - first == there - its_first >= 0 and stored is self.stored and not self.unchanged:
                if shared is None:
                    ours = self._request.columns.digests[first - len(self._request.wrappers) :]
                    shared = first + shared_start(ours, self._digests[its_first:])
                if here < shared and any(self.rows[here + 1 : here + 2]):  # all the rest at once
                    self.rows[first : here + 1] = stored[its_first : there + 1]
                    self.unchanged, here, there = range(first, here + 1), first - 1, its_first - 1
                    continue
            if self._pair(here, stored[there]):
                here, there = here - 1, there - 1
            elif entries[here].role == "system":
                here -= 1
            elif stored[there].is_background and not (stored[there].revised and there > its_first):
                there -= 1
            else:
                break
        return here, there

    def _add_ancestors(self, here: int, there: int) -> None:
        """Walks on through messages that the earlier call had left out, which a client can bring back."""
        if here < self._request.prompt_length:
            return
        later = (self.rows[at] for at in range(here + 1, self._end))
        parent_id = next((row.parent_id for row in later if row and not row.is_background), None)
        if there >= 0 and parent_id == self.stored[there].id:
            return
        most = 2  # few at first, as the walk mostly ends at once
        while parent_id and here >= 0:
            ancestors = messages.ancestors(self._db, parent_id, most)
            here, there = self._walk(here, ancestors, len(ancestors) - 1)
            parent_id, most = ancestors[0].parent_id if there < 0 else None, most * 4

    def _pair(self, here: int, row: Row) -> bool:
        entry = self._request.entries[here]
        if entry.digest != row.digest and not (entry.evidence and entry.evidence == row.evidence):
            if entry.signed and entry.evidence and row.evidence:  # two signatures are two replies
                return False
            if entry.key != row.key:
                if not resembles(self._db, self._request, here, row):
                    return False
                self.loose += 1
            if (entry.calls_tools or entry.role == "tool") and (entry.key != row.key or not entry.size):
                self.vague.add(here)
        self.rows[here] = row
        return True


def resembles(db: Connection, request: Request, index: int, row: Row) -> bool:
    """Tells whether a message could be a stored one that the client cut, added to, wrapped or reformatted."""
    entry = request.entries[index]
    if any(entry.has_block(stamp.on) for stamp in row.stamps):
        return True
    if entry.role != row.role or row.is_background:
        return False
    if entry.role == "tool":  # clients blank old results
        return not (entry.evidence and row.evidence)
    if not (record := messages.text_of(db, row.id)):
        return False
    message = request.message(index)
    if message.calls and record["tool_calls"] and not (entry.evidence and row.evidence):
        return all(f'"{call.name}"' in record["tool_calls"] for call in message.calls)
    if entry.role == "user":
        return is_wrapped(message.text, record["content"])
    short, long = _words(message.text, record["content"])
    rest = iter(long)
    is_cut_in_a_word = record["partial"] and record["content"].startswith(message.text)
    is_continued = message.text.startswith(record["content"])
    return bool(short and (all(word in rest for word in short) or is_cut_in_a_word or is_continued))


def is_wrapped(first: str, second: str) -> bool:
    """Tells whether one text holds the other whole."""
    short, long = _words(first, second)
    return bool(short) and f" {' '.join(short)} " in f" {' '.join(long)} "


def _words(*texts: str) -> tuple[list[str], list[str]]:
    """Returns the words of the shorter of two texts, and those of the longer."""
    short, long = sorted((_words_in(text[:_MOST_CHARACTERS]) for text in texts), key=len)
    return short[:_MOST_WORDS], long


@lru_cache(maxsize=2)  # one text is compared with many
def _words_in(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _looks(entries: list[Entry], stored: list[Row]) -> tuple[list[Hashable], list[Hashable]]:
    """Gives each message what it can be known by on the other side: its key, or its stamped block."""
    our_keys, their_keys = {entry.key for entry in entries}, {row.key for row in stored}
    return (
        [
            None if e.role == "system" else e.key if e.key in their_keys or not e.typed else e.typed[-1]
            for e in entries
        ],
        [row.key if row.key in our_keys or not row.stamps else row.stamps[-1].on for row in stored],
    )


def _pair_by_count(ours: list[Hashable], theirs: list[Hashable]) -> dict[int, int]:
    """Pairs messages in order, if they are equally many on both sides.

    "yes" often is not, so what is left is tried again with the message after it, then with the one before.
    """
    pairs: dict[int, int] = {}
    for neighbour in (0, 1, -1):
        there = _positions(theirs, neighbour, set(pairs.values()))
        for look, here in _positions(ours, neighbour, set(pairs)).items():
            if len(here) == len(there.get(look, ())):
                pairs.update(zip(here, there[look], strict=True))
    return pairs


def _positions(looks: list[Hashable], neighbour: int, taken: set[int]) -> dict[Hashable, list[int]]:
    found: dict[Hashable, list[int]] = defaultdict(list)
    for at, look in enumerate(looks):
        if look and at not in taken and 0 <= at + neighbour < len(looks):
            found[look, looks[at + neighbour]].append(at)
    return found
