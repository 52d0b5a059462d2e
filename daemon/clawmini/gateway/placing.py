"""Gives each message of a client's request its row: the one that it has, or a new one."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta

from xxhash import xxh3_64, xxh3_64_digest

from clawmini.gateway import clients
from clawmini.gateway.alignment import Aligner, Alignment, chain_of
from clawmini.gateway.threads import Thread, Threads
from clawmini.history import calls, candidates, chats, messages
from clawmini.history.database import Connection, Record
from clawmini.history.messages import BACKGROUND, Draft, Row
from clawmini.history.store import Store
from clawmini.providers.calls import Plan
from clawmini.stamps.moment import Moment, Zone
from clawmini.times import iso
from clawmini.wire.entry import digest, key_of, link_of
from clawmini.wire.message import Part
from clawmini.wire.request import Request

RETRY_WINDOW = timedelta(minutes=10)


class Placing:
    """Made and used inside the transaction that opens the call."""

    def __init__(
        self,
        store: Store,
        threads: Threads,
        request: Request,
        headers: Mapping[str, str],
        now: datetime,
        zone: Zone,
    ) -> None:
        self._store, self._db, self._threads = store, store.db, threads
        self._request, self._headers = request, headers
        self._now, self._stored_at, self._zone = now, iso(now), zone
        self._recently = iso(now - RETRY_WINDOW)
        self._session = messages.storable(request.conversation) or clients.session_of(headers)
        self._side = "side" in (request.entries[0].habit, request.entries[-1].habit)
        self._prefill = ""
        self._positions = self._find_dialogue()
        self._dialogue = [request.entries[index] for index in self._positions]
        self._chain = xxh3_64()
        self.thread = Thread([], [])

    def plan(self) -> Plan:
        db, request = self._db, self._request
        fingerprints = b"".join([entry.fingerprint for entry in request.entries])
        identity = xxh3_64_digest(fingerprints + digest(self._session or "", request.previous_response))
        session_chat = chats.with_session(db, self._session) if self._session else None
        previous = self._call_held_by_provider(session_chat)
        held = self._threads.of(previous["id"]).rows if previous else []
        if retried := calls.unanswered(db, identity, self._recently, self._stored_at):
            chat_id = retried["chat_id"]
            ids = self._store.layouts.of(retried["id"]).ids
            rows = self._rows_of_retry(ids)
        else:
            found = self._align(session_chat)
            chat_id = previous["chat_id"] if previous else session_chat or self._choose_chat(found)
            rows = self._store_new(chat_id, found.rows, held)
        said = held + [rows[index] for index in self._positions if rows[index].kind not in BACKGROUND]
        keys = [entry.key for entry in self._dialogue]
        self.thread = Thread(said, [*keys] if len(keys) == len(said) else [row.key for row in said])
        dated = bool(previous and previous["undated"])
        return Plan(chat_id, request, rows, said[-1].id if said else None, self._side, held, dated, identity)

    def keep_reply(self, chat_id: int, db: Connection, draft: Draft, now: str) -> Row:
        """A client sends a prefill and its continuation back as one reply."""
        reply = draft.message
        if self._side:
            return messages.add(db, chat_id, draft._replace(kind="context", parent_id=None), now)
        if self._prefill and not reply.text.startswith(self._prefill):
            whole = Part("text", self._prefill + reply.text)
            reply = reply._replace(parts=(whole, *(part for part in reply.parts if part.kind != "text")))
        key = key_of(reply)
        chain = xxh3_64_digest(b"".join([entry.link for entry in self._dialogue]) + link_of(reply, key))
        row = messages.add(db, chat_id, draft._replace(message=reply, key=key, chain=chain), now)
        self._threads.add_reply(draft.call_id or 0, row)
        return row

    def _find_dialogue(self) -> list[int]:
        """The positions of what was really said: not the background, made-up replies or a prefill."""
        entries = self._request.entries
        found = [
            index
            for index, entry in enumerate(entries)
            if entry.role != "system"
            and not (entry.role == "assistant" and index and entries[index - 1].habit == "made_up")
        ]
        last = entries[-1]
        if last.role == "assistant" and not last.calls_tools and found and found[-1] == len(entries) - 1:
            # A reply that we stored is no prefill: the client asks for more of it.
            chain = chain_of([entries[index] for index in found])
            if not candidates.with_chain(self._db, chain):
                self._prefill = self._request.message(found.pop()).text
        return found

    def _call_held_by_provider(self, session_chat: int | None) -> Record | None:
        if self._request.previous_response:
            return calls.with_response(self._db, messages.storable(self._request.previous_response))
        return (
            calls.last_answered(self._db, session_chat)
            if session_chat and self._request.conversation
            else None
        )

    def _rows_of_retry(self, ids: list[int]) -> list[Row]:
        """The rows of the call that is tried again, less those that the provider holds."""
        extra = len(ids) - len(self._request.entries)
        at = self._positions[0] if extra and self._positions else 0
        return messages.rows(self._db, ids[:at] + ids[at + extra :])

    def _ends_with_new_message(self) -> bool:
        last = self._dialogue[-1] if self._dialogue and not self._side else None
        if last is None or last.role != "user":
            return False
        return not (last.identified and candidates.any_with_key(self._db, last.key))

    def _align(self, session_chat: int | None) -> Alignment:
        request, dialogue = self._request, self._dialogue
        if request.previous_response or request.conversation:  # then it holds only what is new
            return Alignment([None] * len(dialogue), None)
        history = dialogue[:-1] if self._ends_with_new_message() else dialogue
        found = Aligner(
            self._db,
            self._threads,
            history,
            lambda at: request.message(self._positions[at]).text,
            session_chat,
            self._recently,
        ).align()
        return found._replace(rows=found.rows + [None] * (len(dialogue) - len(history)))

    def _choose_chat(self, found: Alignment) -> int:
        """Sharing only untimed messages, such as a prompt's examples, does not make two conversations one."""
        if found.chat_id and not self._session and any(row and row.timed for row in reversed(found.rows)):
            return found.chat_id
        request = self._request
        client = clients.client_name(
            self._headers, request.message(0).text if request.entries[0].role == "system" else ""
        )
        if self._side and not self._session:
            name = f"{client}/side-requests"
            return chats.find(self._db, name) or chats.create(self._db, name, client)
        asked = next((i for i in reversed(self._positions) if request.entries[i].role == "user"), None)
        words = re.findall(r"[^\W_]+", "" if asked is None else request.message(asked).text[:200].lower())
        name = "-".join(words[:6])[:48].rstrip("-") or "untitled"
        return chats.create(self._db, f"{client}/{name}", client, self._session)

    def _store_new(self, chat_id: int, found: list[Row | None], held: list[Row]) -> list[Row]:
        """In the request's order, so that a new conversation's ids are one run."""
        entries, dialogue = self._request.entries, self._dialogue
        rows: list[Row | None] = [None] * len(entries)
        for index, row in zip(self._positions, found, strict=True):
            rows[index] = row
        call_id = calls.next_id(self._db)
        places = {index: place for place, index in enumerate(self._positions) if found[place] is None}
        arrived = self._first_that_arrived_now()
        hashed = 0
        for index in [index for index, row in enumerate(rows) if row is None]:
            place, entry = places.get(index), entries[index]
            if place is None or self._side or (entry.habit == "doubtful" and place < arrived):
                rows[index] = self._background(chat_id, index)
                continue
            self._chain.update(b"".join([entry.link for entry in dialogue[hashed : place + 1]]))
            hashed = place + 1
            before = (found[n] for n in reversed(range(place)))
            parent = next(filter(None, before), held[-1] if held else None)
            draft = self._draft(index, "message")._replace(
                parent_id=parent and parent.id, call_id=call_id, key=entry.key, chain=self._chain.digest()
            )
            if place >= arrived:
                shown = (
                    (row.shown for row in reversed([*held, *found[:place]]) if row)
                    if entry.role == "user"
                    else ()
                )
                draft = draft._replace(
                    moment=Moment.of(self._now, self._zone, next(filter(None, shown), None))
                )
            elif entry.signed and parent and (lost := calls.answering(self._db, parent.id)):
                draft = draft._replace(style=lost["style"], undated=bool(lost["undated"]))
            rows[index] = found[place] = messages.add(self._db, chat_id, draft, self._stored_at)
        return [row for row in rows if row]

    def _first_that_arrived_now(self) -> int:
        """The person's last message has, or else the tool results that the request ends with."""
        place = len(self._dialogue)
        if place and self._dialogue[-1].role == "user":
            return place - 1
        while place and self._dialogue[place - 1].role == "tool":
            place -= 1
        return place

    def _background(self, chat_id: int, index: int) -> Row:
        key = self._request.entries[index].fingerprint
        return messages.background(self._db, key) or messages.add(
            self._db, chat_id, self._draft(index, "context")._replace(key=key), self._stored_at
        )

    def _draft(self, index: int, kind: str) -> Draft:
        request = self._request
        return Draft(request.message(index), request.wire.name, request.items(index), None, kind)
