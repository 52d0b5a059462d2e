"""Finds the stored row of each message that a client sends again.

1. Going back from the end of the history, look each message up: an *anchor* is a stored row that it may be.
2. Lay the history over the thread in which that row was first seen, and pair their messages.
3. Drop a pairing that could be chance. Text alone never identifies a message.
4. Take the pairing with the most and latest messages. Among equals, take the client's own session, then
   its system prompt, then the newest that nothing has extended. Failing that, keep only the rows on which
   they all agree.
"""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from clawmini.gateway.dialogue import Dialogue
from clawmini.gateway.matching import Keys, pair_up, run_around
from clawmini.gateway.threads import Thread, Threads
from clawmini.history import candidates, messages
from clawmini.history.candidates import Candidate
from clawmini.history.database import Connection
from clawmini.history.messages import Row

_MOST_ANCHORS = 3 * candidates.MOST
_TELLING_CHARACTERS = 200  # so much text does not come twice by chance


class Alignment(Struct):
    rows: list[Row | None]  # one for each message of the history
    chat_id: int | None  # where they were found


class _Rank(Struct, order=True):
    found: int
    reach: int  # how far into the history
    in_session: bool
    same_prompt: bool
    unextended: bool


class _Match(Struct):
    rows: list[Row | None]
    chat_id: int
    rank: _Rank


class Aligner(Struct):
    db: Connection
    threads: Threads
    dialogue: Dialogue
    session_chat: int | None
    recently: str  # a failed call since then may still be on the client's mind

    def align(self, length: int) -> Alignment:
        """Of the first `length` messages of the dialogue, which are its history."""
        found = self._align(length)
        # A client that trims to a budget can bring back turns that its last request left out.
        while (first := next(filter(None, found.rows), None)) and (missing := found.rows.index(first)):
            earlier = self._align(missing)
            if earlier.chat_id != found.chat_id or any(
                row.id >= first.id for row in filter(None, earlier.rows)
            ):
                break
            found.rows[:missing] = earlier.rows
        return found

    def _align(self, length: int) -> Alignment:
        keys = self.dialogue.keys[:length]
        perfect = _Rank(length, length, self.session_chat is not None, same_prompt=True, unextended=True)
        best: list[_Match] = []
        for here, anchor in islice(self._anchors(keys), _MOST_ANCHORS):
            most = best[0].rank.found if best else 0
            if here + 1 < most:  # no earlier anchor can explain more
                break
            match = self._match(keys, here, anchor, whole=most == length)
            if match and (not best or match.rank >= best[0].rank):
                best = [*best, match] if best and match.rank == best[0].rank else [match]
                if match.rank == perfect:
                    break
        if not best:
            return Alignment([None] * length, None)
        if best[0].rank.unextended or len(best) == 1:
            return Alignment(best[0].rows, best[0].chat_id)
        opinions = zip(*(match.rows for match in best), strict=True)
        agreed = [rows[0] if len(set(rows)) == 1 else None for rows in opinions]
        return Alignment(agreed, best[0].chat_id if any(agreed) else None)

    def _anchors(self, keys: Keys) -> Iterator[tuple[int, Candidate]]:
        """The likeliest first. The chain finds a whole history among any number that end alike."""
        for here in reversed(range(len(keys))):
            seen = set()
            for found in self._lookups(here, keys[here]):
                if found.id not in seen:
                    seen.add(found.id)
                    yield here, found

    def _lookups(self, here: int, key: bytes | None) -> Iterator[Candidate]:
        if self.session_chat:
            yield from candidates.late_in_chat(self.db, key, self.session_chat)
        if candidates.any_with_key(self.db, key):
            yield from candidates.with_chain(self.db, self.dialogue.chain(here + 1))
            yield from candidates.with_key(self.db, key)

    def _match(self, keys: Keys, here: int, anchor: Candidate, *, whole: bool) -> _Match | None:
        """With `whole`, only an unbroken match of every message is worth the work."""
        thread = self.threads.of(anchor.call_id)
        there = thread.place_of(anchor.id)
        if there is None:
            return None
        start, stop = run_around(keys, thread.keys, here, there)
        shift = there - here
        if whole and stop - start < len(keys):
            return None
        if stop - start == 1 and pair_up(keys, thread.keys).get(here) != there:
            return None  # no neighbour agrees, and it could as well be another "yes" of that thread
        rows: list[Row | None] = [None] * len(keys)
        rows[start:stop] = thread.rows[start + shift : stop + shift]
        if start and start + shift:
            pairs = pair_up(keys[:start], thread.keys[: start + shift])
            for ours, theirs in (pairs | self._unglued(pairs | {start: start + shift}, thread)).items():
                rows[ours] = thread.rows[theirs]
        in_session = anchor.chat_id == self.session_chat
        if not in_session and not self._is_beyond_chance(rows, here, anchor, thread):
            return None
        last = thread.rows[stop - 1 + shift]
        unextended = not candidates.is_extended(self.db, anchor.chat_id, last.id)
        found, same_prompt = len(rows) - rows.count(None), thread.prompt == self.dialogue.prompt
        return _Match(rows, anchor.chat_id, _Rank(found, stop, in_session, same_prompt, unextended))

    def _unglued(self, pairs: dict[int, int], thread: Thread) -> dict[int, int]:
        """Some clients wrap the newest message in instructions, and send it bare a turn later."""
        entries, taken, found = self.dialogue.entries, set(pairs.values()), {}
        for ours, theirs in pairs.items():
            is_gap = ours > 0 and theirs > 0 and ours - 1 not in pairs and theirs - 1 not in taken
            if is_gap and entries[ours - 1].role == "user" and entries[ours].role == "assistant":
                (stored,) = messages.with_text(self.db, [thread.rows[theirs - 1].id])
                bare = self.dialogue.text(ours - 1).strip()
                if bare and stored["role"] == "user" and f"\n{bare}\n" in f"\n{stored['content']}\n":
                    found[ours - 1] = theirs - 1
        return found

    def _is_beyond_chance(self, rows: list[Row | None], here: int, anchor: Candidate, thread: Thread) -> bool:
        found = len(rows) - rows.count(None)
        if self.dialogue.entries[here].identified:
            return True
        if found == 1:
            return here == 0 and self._is_unanswered_opening(anchor)
        if all(rows[:here]):
            return True
        # Turns that we never saw come first. Is it ours, changed, or a stranger that ends as ours did?
        replies = [n for n in range(1, here + 1) if self.dialogue.entries[n].role == "assistant"]
        known = sum(bool(rows[n] and rows[n - 1]) for n in replies)
        text = sum(entry.size for entry, row in zip(self.dialogue.entries, rows, strict=False) if row)
        kept = {row.id for row in rows if row}
        replaced = [row for row in thread.rows if row.id < anchor.id and row.id not in kept]
        only_preamble_changed = bool(replaced) and not any(row.timed for row in replaced)
        return 2 * known > len(replies) or text >= _TELLING_CHARACTERS or only_preamble_changed

    def _is_unanswered_opening(self, anchor: Candidate) -> bool:
        """A first message has no neighbour to vouch for it until it gets a whole reply."""
        opening, *rest = self.dialogue.entries
        if opening.role != "user" or anchor.outcome == "ok":
            return False
        client_may_have_a_piece = anchor.reply_id or anchor.outcome in ("running", "interrupted")
        got_nothing = anchor.started_at > self.recently and not (rest and rest[0].role == "assistant")
        return bool(client_may_have_a_piece or got_nothing)
