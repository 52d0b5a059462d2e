"""Decides which conversation a client's request belongs to, and gives each of its messages a row."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta

from xxhash import xxh3_64_digest

from clawmini.gateway import clients
from clawmini.gateway.alignment import Aligner, Alignment
from clawmini.gateway.dialogue import Dialogue
from clawmini.gateway.storing import Storer
from clawmini.gateway.threads import Thread, Threads
from clawmini.history import calls, candidates, chats, messages
from clawmini.history.database import Connection, Record
from clawmini.history.kinds import BACKGROUND
from clawmini.history.messages import Draft, Row
from clawmini.history.store import Store
from clawmini.providers.calls import Plan
from clawmini.stamps.moment import Zone
from clawmini.times import iso
from clawmini.wire.entry import digest
from clawmini.wire.request import Request

RETRY_WINDOW = timedelta(minutes=10)


class Placing:
    """Made inside the transaction that opens the call. `plan` and `thread` are its results."""

    def __init__(
        self,
        store: Store,
        threads: Threads,
        request: Request,
        headers: Mapping[str, str],
        now: datetime,
        zone: Zone,
    ) -> None:
        db = self._db = store.db
        self._threads, self._request, self._headers = threads, request, headers
        self._recently = iso(now - RETRY_WINDOW)
        self._session = messages.storable(request.conversation) or clients.session_of(headers)
        for entry in [entry for entry in request.entries if entry.refers_to]:
            if key := candidates.key_of_item(db, messages.storable(entry.refers_to)):
                entry.key, entry.link, entry.refers_to = key, key, ""
        dialogue = self._dialogue = Dialogue(request, lambda chain: bool(candidates.with_chain(db, chain)))

        session_chat = chats.with_session(db, self._session) if self._session else None
        previous = self._call_held_by_provider(session_chat)
        held = threads.of(previous["id"]).rows if previous else []
        identity = xxh3_64_digest(
            request.fingerprints + digest(self._session or "", request.previous_response)
        )
        if retried := calls.unanswered(db, identity, self._recently, iso(now)):
            self._storer = Storer(db, retried["chat_id"], dialogue, now, zone)
            rows = self._rows_again(store.layouts.of(retried["id"]).ids)
        else:
            found = self._align(session_chat)
            chat_id = previous["chat_id"] if previous else session_chat or self._choose_chat(found)
            self._storer = Storer(db, chat_id, dialogue, now, zone)
            rows = self._storer.fill(found.rows, held)

        said = held + [row for row in rows if row.kind not in BACKGROUND]
        as_sent = len(said) == len(dialogue.keys) and not held
        keys = dialogue.keys.copy() if as_sent else [row.key for row in said]
        self.thread = Thread(said, keys, dialogue.prompt)
        last_id, dated = said[-1].id if said else None, bool(previous and previous["undated"])
        self.plan = Plan(
            self._storer.chat_id, request, rows, last_id, dialogue.is_side, held, dated, identity
        )

    def keep_reply(self, _: Connection, draft: Draft, now: str) -> Row:
        reply = self._storer.keep_reply(draft, now)
        self._threads.add_reply(draft.call_id or 0, reply)
        return reply

    def _call_held_by_provider(self, session_chat: int | None) -> Record | None:
        if self._request.previous_response:
            return calls.with_response(self._db, messages.storable(self._request.previous_response))
        if session_chat and self._request.conversation:
            return calls.last_answered(self._db, session_chat)
        return None

    def _rows_again(self, ids: list[int]) -> list[Row]:
        """The rows of a call that is tried again, less those that the provider holds."""
        system, held = self._request.system_length, len(ids) - len(self._request.entries)
        return messages.rows(self._db, ids[:system] + ids[system + held :])

    def _align(self, session_chat: int | None) -> Alignment:
        dialogue, length = self._dialogue, len(self._dialogue.entries)
        if self._request.previous_response or self._request.conversation:  # it holds only what is new
            return Alignment([None] * length, None)
        last = dialogue.entries[-1] if length and not dialogue.is_side else None
        is_old = last and last.identified and candidates.any_with_key(self._db, last.key)
        new = 1 if last and last.role == "user" and not is_old else 0
        found = Aligner(self._db, self._threads, dialogue, session_chat, self._recently).align(length - new)
        return Alignment(found.rows + [None] * new, found.chat_id)

    def _choose_chat(self, found: Alignment) -> int:
        """Sharing only untimed messages, such as a prompt's examples, does not make two conversations one."""
        if found.chat_id and not self._session and any(row and row.timed for row in reversed(found.rows)):
            return found.chat_id
        request, dialogue = self._request, self._dialogue
        client = clients.name_of(self._headers, request.body)
        if dialogue.is_side and not self._session:
            return chats.named(self._db, f"{client}/{chats.SIDE_REQUESTS}", client)
        places = reversed(range(len(dialogue.entries)))
        asked = next((dialogue.text(place) for place in places if dialogue.entries[place].role == "user"), "")
        name = "-".join(re.findall(r"[^\W_]+", asked[:200].lower())[:6])[:48].rstrip("-") or "untitled"
        return chats.create(self._db, f"{client}/{name}", client, self._session)
