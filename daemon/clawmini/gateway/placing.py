"""Decides which conversation a client's request belongs to, and gives each of its messages a row."""

import re
from collections.abc import Mapping
from datetime import timedelta

from msgspec import Struct
from xxhash import xxh3_64_digest

from clawmini.gateway import clients
from clawmini.gateway.alignment import Aligner, Alignment
from clawmini.gateway.dialogue import Dialogue
from clawmini.gateway.storing import Storer
from clawmini.gateway.threads import Thread, Threads
from clawmini.history import calls, candidates, chats, messages
from clawmini.history.database import Record, next_id, storable
from clawmini.history.kinds import BACKGROUND
from clawmini.history.messages import Row
from clawmini.history.store import Store
from clawmini.providers.calls import Plan
from clawmini.stamps.moment import Moment
from clawmini.times import iso
from clawmini.wire.entry import digest
from clawmini.wire.request import Request

RETRY_WINDOW = timedelta(minutes=10)


class Placed(Struct):
    plan: Plan
    thread: Thread
    storer: Storer  # for the reply


class Placer:
    """For one request, inside the transaction that opens its call."""

    def __init__(
        self, store: Store, threads: Threads, request: Request, headers: Mapping[str, str], arrival: Moment
    ) -> None:
        self._store, self._db, self._threads = store, store.db, threads
        self._request, self._headers, self._arrival = request, headers, arrival
        self._recently = iso(arrival.instant - RETRY_WINDOW)
        self._session = storable(request.options.conversation) or clients.session_of(headers)

    def place(self) -> Placed:
        db, request, session = self._db, self._request, self._session
        request.outline.resolve(self._key_referred_to)
        dialogue = Dialogue(request, self._is_stored)
        session_chat = chats.with_session(db, session) if session else None
        previous = self._call_held_by_provider(session_chat)
        held = self._threads.of(previous["id"]).rows if previous else []
        origin = digest(session or "", request.options.previous_response)
        identity, call_id = xxh3_64_digest(request.outline.fingerprints + origin), next_id(db, "calls")

        if retried := calls.unanswered(db, identity, self._recently, self._arrival.at):
            storer = Storer(db, retried["chat_id"], call_id, dialogue, self._arrival)
            rows = self._rows_again(retried["id"])
        else:
            found = self._align(dialogue, session_chat)
            chat_id = previous["chat_id"] if previous else session_chat or self._choose_chat(dialogue, found)
            storer = Storer(db, chat_id, call_id, dialogue, self._arrival)
            rows = storer.fill(found.rows, held)

        said = held + [row for row in rows if row.kind not in BACKGROUND]
        as_sent = len(said) == len(dialogue.keys) and not held
        thread = Thread(said, dialogue.keys if as_sent else [row.key for row in said], dialogue.prompt)
        last_id, dated = said[-1].id if said else None, bool(previous and previous["undated"])
        plan = Plan(call_id, storer.chat_id, request, rows, last_id, dialogue.is_side, held, dated, identity)
        return Placed(plan, thread, storer)

    def _key_referred_to(self, index: int) -> bytes | None:
        return candidates.key_of_item(self._db, storable(self._request.entries[index].refers_to))

    def _is_stored(self, chain: bytes) -> bool:
        return bool(candidates.with_chain(self._db, chain))

    def _call_held_by_provider(self, session_chat: int | None) -> Record | None:
        options = self._request.options
        if options.previous_response:
            return calls.with_response(self._db, storable(options.previous_response))
        if session_chat and options.conversation:
            return calls.last_answered(self._db, session_chat)
        return None

    def _rows_again(self, call_id: int) -> list[Row]:
        """The rows of a call that is tried again, less those that the provider holds."""
        ids = self._store.layouts.of(call_id).ids
        system, held = self._request.system_length, len(ids) - len(self._request.entries)
        return messages.rows(self._db, ids[:system] + ids[system + held :])

    def _align(self, dialogue: Dialogue, session_chat: int | None) -> Alignment:
        length, options = len(dialogue.entries), self._request.options
        if options.previous_response or options.conversation:  # it holds only what is new
            return Alignment([None] * length, None)
        last = dialogue.entries[-1] if length and not dialogue.is_side else None
        is_old = last and last.identified and candidates.any_with_key(self._db, last.key)
        new = 1 if last and last.role == "user" and not is_old else 0
        found = Aligner(self._db, self._threads, dialogue, session_chat, self._recently).align(length - new)
        found.rows += [None] * new
        return found

    def _choose_chat(self, dialogue: Dialogue, found: Alignment) -> int:
        """Sharing only untimed messages, such as a prompt's examples, does not make two conversations one."""
        if found.chat_id and not self._session and any(row and row.timed for row in reversed(found.rows)):
            return found.chat_id
        client = clients.name_of(self._headers, self._request.body)
        if dialogue.is_side and not self._session:
            return chats.named(self._db, f"{client}/{chats.SIDE_REQUESTS}", client)
        places = reversed(range(len(dialogue.entries)))
        asked = next((dialogue.text(place) for place in places if dialogue.entries[place].role == "user"), "")
        name = "-".join(re.findall(r"[^\W_]+", asked[:200].lower())[:6])[:48].rstrip("-") or "untitled"
        return chats.create(self._db, f"{client}/{name}", client, self._session)
