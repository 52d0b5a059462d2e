"""Finds the stored row of each message that a client sends again.

1. Collect *candidates*: earlier calls that the request may go on from.
2. Pair the request's history with each, and drop a pairing that could be chance.
3. Keep the best: by evidence, by how much they explain, by session, by model and prompt, and by recency.
4. If several are left, keep only the rows on which they all agree.
"""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain, compress, islice, pairwise

from msgspec import Struct
from xxhash import xxh3_64_digest

from clawmini.core.pairing import Pairing, resembles
from clawmini.core.request import Request
from clawmini.history import calls, messages
from clawmini.history.calls import MOST_CANDIDATES, Candidate, Setup, setup_of
from clawmini.history.database import Connection, storable
from clawmini.history.messages import Row
from clawmini.history.threads import Threads
from clawmini.times import iso

ABANDONED = timedelta(minutes=30)  # idle for this much more than twice as long as its twin
_BATCH_GAP = timedelta(seconds=15)  # twins that start this close together are a program's
_TELLING = 200  # so many characters do not come twice by chance
NO_STOCK_PHRASE = 12  # characters; "yes" or "go on" can well be said in two forks
RECENT = 16  # calls of a chat, or chats, that are looked at when no key leads to one
_MOST_WITH_GAPS = 8


class Alignment(Struct):
    rows: list[Row | None]  # one for each entry
    chat_id: int | None = None  # where they were found
    call_id: int | None = None  # the call that they were found in
    unchanged: range = range(0)
    in_doubt: bool = False  # the others are stored in that chat too, but which is which is not known
    is_complete: bool = False


class Aligner(Struct, dict=True):
    """Aligns the history of a request, which is its entries before `end`."""

    db: Connection
    threads: Threads
    request: Request
    end: int
    links: bytes  # of the history
    session_chat: int | None
    now: datetime

    def align(self) -> Alignment:
        if not (pairings := self._best(self._pairings() if self.links else [])):
            return Alignment([None] * len(self.request.entries))
        first = pairings[0]
        chat_id, call_id = first.candidate.chat_id, first.candidate.call_id
        if len(pairings) == 1:
            return Alignment(first.rows, chat_id, call_id, first.unchanged, is_complete=not first.missing)
        opinions = zip(*(pairing.rows for pairing in pairings), strict=True)
        rows = [
            row if row and all(one and one.id == row.id for one in rest) else None for row, *rest in opinions
        ]
        one_chat = all(pairing.candidate.chat_id == chat_id for pairing in pairings)
        return Alignment(rows, chat_id, call_id, in_doubt=one_chat and not first.missing)

    # Candidates

    def _said(self) -> Iterator[int]:
        """Yields the indexes of the history's messages, last first."""
        return (at for at in reversed(range(self.end)) if self.request.entries[at].role != "system")

    def _pairings(self) -> list[Pairing]:
        last = next(self._said())
        found, has_twin = self._bringing_last(last)
        pairings: dict[tuple[int, int | None], list[Pairing]] = {}

        def pair(candidates: list[Candidate], *, at_found: bool = False) -> list[Pairing]:
            """Tries each call once, or at each of its messages that equal the last."""
            for one in dict.fromkeys(candidates):
                tried = pairings.setdefault((one.call_id, one.reply_id), [])
                if not tried or (at_found and one.found_id):
                    tried.append(self._pair(one, last, one.found_id if at_found else None))
            return [pairing for tried in pairings.values() for pairing in tried if not pairing.missing]

        complete = pair(found, at_found=True)
        if complete and (has_twin or self._is_telling() or complete[0].proven):
            return complete
        entries = self.request.entries
        summaries = (at for at in range(self.end) if entries[at].summarises)
        for compaction in next(map(self._bringing, summaries), [])[:1]:  # it names the chat as a session does
            self.session_chat = self.session_chat or compaction.chat_id
        unknown = self.request.unknown
        searched = chain(reversed(range(unknown.stop, last)), reversed(range(min(unknown.start, last))))
        said = [at for at in searched if entries[at].role != "system"]
        known = messages.known_keys(self.db, [entries[at].key for at in said], MOST_CANDIDATES)
        earlier = list(islice(filter(None, (self._bringing(said[at]) for at in known)), 2))
        if complete := pair([*chain(*earlier), *self._resembling(last)]):
            return complete
        # A pairing that breaks at once says little yet, so the rarest known message's calls go first.
        leads = {one.call_id for one in min(earlier, key=len, default=[])[: _MOST_WITH_GAPS // 2]}

        def distance(pairing: Pairing) -> tuple[int, ...]:
            call = pairing.candidate
            return (
                call.call_id not in leads,
                call.chat_id != self.session_chat,
                len(pairing.missing),
                -call.call_id,
            )

        closest = sorted(chain(*pairings.values()), key=distance)[:_MOST_WITH_GAPS]
        for pairing in closest:
            pairing.fill_gaps()
        return closest

    def _bringing(self, index: int) -> list[Candidate]:
        entry = self.request.entries[index]
        by_evidence = calls.bringing(self.db, "evidence", entry.evidence) if entry.evidence else None
        return by_evidence or calls.bringing(self.db, "key", entry.key)

    def _bringing_last(self, last: int) -> tuple[list[Candidate], bool]:
        """Returns the calls that brought the last message, and whether one had just this history too."""
        found, whole = self._bringing(last), xxh3_64_digest(self.links)
        twins = [one for one in found if one.chain == whole]
        if len(found) == 1:
            return found, bool(twins)
        others = [one for one in found if one.chain != whole]
        if len(found) == MOST_CANDIDATES:  # there may be more
            if others or len(self._with_same_setup(twins)) < len(twins):
                twins = calls.twins(self.db, whole, self._setups) or calls.bringing(self.db, "chain", whole)
            if self.session_chat:
                others += calls.latest(self.db, self.session_chat, RECENT)
        if twins and self._is_telling():
            others = [one for one in others if one.chat_id == self.session_chat]
        if len({one.chat_id for one in twins}) == len(twins) > 1:  # choosing needs no pairing
            twins = [one for one in twins if one.chat_id == self.session_chat] or twins
            twins = self._likeliest(self._with_same_setup(twins) or twins)
        return twins + others, bool(twins)

    def _resembling(self, last: int) -> list[Candidate]:
        """Returns calls that the history may end with, though the client has changed what they brought."""
        is_reply = self.request.entries[last].role == "assistant"
        asked = next(islice(self._said(), is_reply, None), 0)
        found = calls.bringing(self.db, "chain", chain_at(self.request, asked))
        if self.session_chat:
            return found + calls.latest(self.db, self.session_chat, RECENT)
        found = list(
            {one.call_id: one for one in found + calls.latest_of_each_chat(self.db, RECENT)}.values()
        )
        ends = messages.rows(self.db, [(one.reply_id if is_reply else one.last_id) or 0 for one in found])
        return [
            one for one, end in zip(found, ends, strict=True) if resembles(self.db, self.request, last, end)
        ]

    def _pair(self, candidate: Candidate, last: int, row_id: int | None) -> Pairing:
        """Lays the history's last message on a row of the candidate, or else on the candidate's end."""
        thread, is_reply = self.threads.of(candidate.call_id), self.request.entries[last].role == "assistant"
        stored = thread.rows
        if candidate.reply_id and (is_reply or candidate.found_id == candidate.reply_id):
            stored = [*stored, self.threads.reply(candidate.call_id, candidate.reply_id)]
        places = (at for at in reversed(range(len(stored))) if stored[at].id == row_id)
        pairing = Pairing(self.db, self.request, self.end, candidate, stored, thread.digests)
        pairing.walk_from(last, next(places, len(stored) - 1) if row_id else len(stored) - 1)
        return pairing

    # Choosing

    def _best(self, pairings: list[Pairing]) -> list[Pairing]:
        best = list(filter(self._is_beyond_chance, pairings))
        if len(best) < 2:
            return best
        top = _top(best, self._rank)
        return self._break_ties(top) + self._rivals(top[0], best)

    def _rivals(self, first: Pairing, pairings: list[Pairing]) -> list[Pairing]:
        """Returns its chat's pairings that lack only untimed messages: a summary fits before any turn."""
        return [
            one
            for one in pairings
            if one.candidate.chat_id == first.candidate.chat_id
            and len(one.missing) > len(first.missing)
            and all((row := first.rows[at]) and not row.timed for at in one.missing)
        ]

    def _break_ties(self, best: list[Pairing]) -> list[Pairing]:
        candidates = [one.candidate for one in best]
        chats = {one.chat_id for one in self._with_same_setup(candidates) or candidates}
        best = [one for one in best if one.candidate.chat_id in chats]
        starts = {one.candidate: _parent_of_first(one) for one in best}
        if len(set(starts.values())) == 1:  # twins, or branches from one message
            closest = [one.candidate for one in _top(best, lambda one: -one.loose)]
            likeliest = self._likeliest(self._with_same_setup(closest) or closest)
            return [one for one in best if one.candidate in likeliest]
        # A window can lie at several places of a conversation, however old. Only other ones are ruled out.
        newest = max(starts, key=lambda one: one.call_id)
        chats = {one.chat_id for one in self._recent_ones(list(starts))[0]} if not starts[newest] else chats
        return [one for one in best if one.candidate.chat_id in chats]

    def _rank(self, pairing: Pairing) -> tuple[int, ...]:
        is_its_session = pairing.candidate.chat_id == self.session_chat
        return (
            pairing.proven,
            -self._unknown(pairing),
            is_its_session,
            -len(pairing.vague),
            -len(pairing.missing),
        )

    def _unknown(self, pairing: Pairing) -> int:
        """Counts the messages that a pairing should explain and does not. Results can be new anywhere."""
        missing = (self.request.entries[at] for at in pairing.missing)
        return sum(not entry.summarises and entry.role != "tool" for entry in missing)

    def _likeliest(self, twins: list[Candidate]) -> list[Candidate]:
        """Chooses among calls that a request continues equally well. If it cannot, it returns several."""
        if len(twins) < 2:
            return twins
        are_branches = len({one.chat_id for one in twins}) == 1  # then the chat's age says nothing of either
        recent, still_open = (twins, twins) if are_branches else self._recent_ones(twins)
        in_one_chat = len({one.chat_id for one in recent}) == 1
        likeliest = sorted(recent if in_one_chat else still_open or recent, key=lambda one: one.call_id)
        question = next((at for at in self._said() if self.request.entries[at].role == "user"), 0)
        if in_one_chat and self.request.entries[question].size >= NO_STOCK_PHRASE:
            return likeliest[-1:]  # it was asked again, to get another reply
        times = [datetime.fromisoformat(one.started_at) for one in likeliest]
        if any(later - earlier > _BATCH_GAP for earlier, later in pairwise(times)):
            return likeliest
        # A program takes its conversations in the order in which it began them.
        if len(likeliest) == MOST_CANDIDATES:
            since = times[-1] - ABANDONED
            oldest = calls.first_open(self.db, likeliest[0], iso(since - _BATCH_GAP)) or likeliest[:1]
            return oldest if oldest[0].started_at >= iso(since) else likeliest
        return likeliest[:1]

    def _recent_ones(self, twins: list[Candidate]) -> tuple[list[Candidate], list[Candidate]]:
        """Returns the candidates that were not abandoned, and those of them that nothing has gone on from."""
        ends = [one.reply_id or one.last_id or 0 for one in twins]
        went_on = calls.went_on(self.db, ends)
        used_at = [went_on.get(end, one.started_at) for one, end in zip(twins, ends, strict=True)]
        newest = datetime.fromisoformat(max(used_at))
        oldest = iso(newest - max(self.now - newest, timedelta()) - ABANDONED)
        recent = [at for at, time in enumerate(used_at) if time >= oldest]
        return [twins[at] for at in recent], [twins[at] for at in recent if ends[at] not in went_on]

    @cached_property
    def _setups(self) -> list[Setup]:
        request, model = self.request, storable(self.request.options.model)
        return [
            (request.wire.name, model, request.prompt_digest(undated=undated)) for undated in (False, True)
        ]

    def _with_same_setup(self, candidates: list[Candidate]) -> list[Candidate]:
        """Returns the candidates that had this request's format, model and system prompt."""
        return list(compress(candidates, map(self._setups.__contains__, map(setup_of, candidates))))

    def _is_telling(self, rows: list[Row | None] | None = None) -> bool:
        """Tells whether the history, or the part of it that has rows, is too long to come twice by chance."""
        least = _TELLING
        for index in self._said():
            if (rows is None or rows[index]) and (least := least - self.request.entries[index].size) <= 0:
                return True
        return False

    def _is_beyond_chance(self, pairing: Pairing) -> bool:
        paired = len(self.links) // 8 - len(pairing.missing)
        if not paired or pairing.candidate.chat_id == self.session_chat:
            return bool(paired)
        if (paired > max(1, len(pairing.vague)) and not pairing.missing) or pairing.proven:
            return True
        if paired == len(pairing.vague):
            return False
        if paired == 1:
            return self._is_unanswered_opening(pairing)
        firm = [None if at in pairing.vague else row for at, row in enumerate(pairing.rows)]
        if paired - len(pairing.vague) > self._unknown(pairing) or self._is_telling(firm):
            return True
        # Much is unknown: is it ours with other examples in front, or a stranger that ends as ours did?
        kept = {row.id for row in pairing.rows if row}
        replaced = [row for row in pairing.stored if row.id not in kept and not row.is_background]
        is_first = pairing.missing[-1] < next(at for at in self._said() if pairing.rows[at])
        return is_first and bool(replaced) and not any(row.timed for row in replaced)

    def _is_unanswered_opening(self, pairing: Pairing) -> bool:
        """Tells whether the one pair is a first message that has no whole reply to vouch for it."""
        call, opening = pairing.candidate, self.request.prompt_length
        if not (row := pairing.rows[opening]) or row.id != call.last_id:
            return False
        if call.outcome == "ok":
            return self.request.options.compacts
        has_reply = bool(pairing.missing) and self.request.entries[pairing.missing[0]].role == "assistant"
        may_have_a_piece = bool(call.reply_id) or call.outcome in ("running", "interrupted", "pending")
        return may_have_a_piece or (call.started_at > iso(self.now - ABANDONED) and not has_reply)


def chain_at(request: Request, index: int) -> bytes:
    """Returns the chain of a question or result, which is found by the message before it."""
    links = (request.entries[at].link for at in reversed(range(index)))
    return xxh3_64_digest(b"after" + next(filter(None, links), b""))


def _parent_of_first(pairing: Pairing) -> int | None:
    return next((row.parent_id for row in pairing.rows if row and not row.is_background), None)


def _top(pairings: list[Pairing], rank: Callable[[Pairing], int | tuple[int, ...]]) -> list[Pairing]:
    highest = max(map(rank, pairings))
    return [pairing for pairing in pairings if rank(pairing) == highest]
