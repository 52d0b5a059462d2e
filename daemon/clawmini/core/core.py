"""`prepare` turns a request into a stamped call, and `record` stores what came of it.

Both run inside a transaction of the caller's, who sends the call in between.
"""

import re

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from clawmini.core import linking, stamping
from clawmini.core.alignment import ABANDONED, RETRY_WINDOW, Aligner, Alignment
from clawmini.core.entry import key_and_link
from clawmini.core.request import Request
from clawmini.core.storing import Arrival, Storer, last_said
from clawmini.formats import FORMATS
from clawmini.formats.base import Format
from clawmini.formats.message import Message, Part, digest
from clawmini.formats.reply import Response
from clawmini.formats.spans import dumps
from clawmini.history import calls, chats, messages
from clawmini.history.database import Connection, Record, next_id, storable
from clawmini.history.layouts import shared_start
from clawmini.history.messages import RESULT, Row
from clawmini.history.threads import Threads
from clawmini.stamps.moment import Moment
from clawmini.stamps.style import OFF
from clawmini.times import iso

_SETUP = {
    "provider": "the model changed",
    "model": "the model changed",
    "style": "the style changed",
    "tools_digest": "the tools changed",
    "system_digest": "the system prompt changed",
}


class Call(Struct):
    """A request that is stored and ready to send, with what its reply is stored under."""

    id: int
    chat_id: int
    wire: Format
    last_id: int | None  # the message that it answers
    style: str
    undated: bool
    is_side: bool
    body: bytes = b""
    links: bytes | None = b""  # of its messages; None in our own chats, whose replies no client sends back
    prefill: str = ""


class Core:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._threads = Threads(db)

    def forget(self) -> None:
        """Drops what is cached of the database, after a transaction was taken back."""
        self._threads.forget()

    def prepare(self, request: Request, provider: str, arrival: Arrival) -> Call:
        """Stores what is new in a request, stamps it, and records the call before it leaves."""
        db, entries, now = self._db, request.entries, arrival.moment.at
        if request.is_classifier:
            arrival = replace(arrival, style=OFF)
        links = b"".join([entry.link for entry in entries])
        if prefill := self._take_prefill(request, links):
            links = links[:-8]
        fingerprints = b"".join([entry.fingerprint for entry in entries[request.prompt_length :]])
        setup = (request.prompt_digest(undated=False), request.tools_digest)
        identity = xxh3_64_digest(
            b"".join([*setup, fingerprints, digest(request.session, request.options.previous_response)])
        )
        storer = Storer(db, request, arrival, request.chat_id or 0, next_id(db, "calls"), len(entries))
        held = self._held_by_provider(request)
        alignment = self._place(storer, identity, links, held) if request.client else self._place_own(request)
        rows = storer.fill(alignment)
        body, undated = stamping.splice(request, rows, arrival.style, dated=bool(held and held["undated"]))

        base = alignment.call_id if alignment.chat_id == storer.chat_id else None
        base, layout, versions = self._threads.encode(storer.call_id, rows, base, request.json)
        last = last_said(rows, len(rows)) or storer.parent
        start = calls.Start(
            id=storer.call_id,
            chat_id=storer.chat_id,
            provider=provider,
            model=storable(request.options.model),
            api=request.wire.name,
            style=arrival.style,
            undated=undated,
            side=request.is_side,
            started_at=now,
            cache_break=None,
            last_id=last.id if last else None,
            base_id=base,
            layout=layout,
            versions=versions,
            length=len(rows) - request.prompt_length,
            request_digest=identity,
            system_digest=request.prompt_digest(undated=True) if undated else setup[0],
            tools_digest=setup[1],
            messages_digest=xxh3_64_digest(fingerprints),
        )
        if not request.is_side and (previous := calls.last_in(db, start.chat_id)):
            start.cache_break = _setup_change(previous, start, is_held=bool(held)) or (
                None if held else self._message_change(previous, rows[request.prompt_length :], fingerprints)
            )
        calls.start(db, start)
        chats.touch(db, start.chat_id, now)
        return Call(
            start.id, start.chat_id, request.wire, start.last_id, start.style, undated, request.is_side,
            body, links if request.client else None, prefill,
        )  # fmt: skip

    def record(self, call: Call, response: Response, moment: Moment) -> list[tuple[Row, Message]]:
        """Stores a call's replies and its outcome, and returns the replies."""
        if not calls.is_unfinished(self._db, call.id):  # its chat was deleted, or it was fetched before
            return []
        has_text = response.outcome == "ok" or (response.reply.begun and response.outcome != "pending")
        stored = []
        for items in response.reply.choices() if has_text else ():
            reply, key, chain = call.wire.read(items).with_role("assistant"), None, None
            if call.prefill and not reply.text.startswith(call.prefill):  # the client will send both as one
                others = (part for part in reply.parts if part.kind != "text")
                reply = reply.with_parts([Part("text", call.prefill + reply.text), *others])
            if call.links is not None and not call.is_side:
                key, link = key_and_link(reply)
                chain = xxh3_64_digest(call.links + link) if call.links else None
            row = messages.add(
                self._db, call.chat_id, reply, moment.at, api=call.wire.name, wire=dumps(items)[1:-1],
                kind="context" if call.is_side else "message", call_id=call.id, moment=moment,
                parent_id=None if call.is_side else call.last_id, key=key, chain=chain,
                style=call.style, undated=call.undated, partial=response.outcome != "ok",
            )  # fmt: skip
            stored.append((row, reply))
        calls.end(self._db, call.id, response, stored[0][0].id if stored else None)
        return stored

    def pending(self, response_id: str) -> Call | None:
        """Returns the call whose reply the provider is making in the background under this id."""
        call = calls.with_response(self._db, response_id)
        if call is None or call["outcome"] != "pending":
            return None
        wire, undated, is_side = FORMATS[call["api"]], bool(call["undated"]), bool(call["side"])
        return Call(call["id"], call["chat_id"], wire, call["last_id"], call["style"], undated, is_side)

    def _take_prefill(self, request: Request, links: bytes) -> str:
        """Makes background of a last reply that the client wrote itself, and returns its text."""
        last = request.entries[-1] if request.entries else None
        if not last or last.role != "assistant" or last.calls_tools or last.evidence or not request.client:
            return ""
        if request.options.compacts or calls.bringing(self._db, "chain", xxh3_64_digest(links)):
            return ""
        request.entries[-1] = last.as_background()
        return request.message(len(request.entries) - 1).text or " "

    def _held_by_provider(self, request: Request) -> Record | None:
        """Returns the call that a request goes on from, if the provider keeps the messages up to there."""
        if request.options.previous_response:
            return calls.with_response(self._db, request.options.previous_response)
        chat_id = request.options.conversation and chats.with_session(self._db, request.session)
        return calls.last_answered(self._db, chat_id) if chat_id else None

    def _place_own(self, request: Request) -> Alignment:
        previous = calls.last_in(self._db, request.chat_id or 0)
        sent = {row.id: row for row in self._threads.of(previous["id"]).rows} if previous else {}
        rows: list[Row | None] = [None] * request.prompt_length
        rows += [sent.get(row.id, row) for row in request.rows]
        return Alignment(rows, request.chat_id, previous["id"] if previous else None)

    def _place(self, storer: Storer, identity: bytes, links: bytes, held: Record | None) -> Alignment:
        """Finds a client's messages, and tells the storer which chat they are in and which are new."""
        db, request, arrival = self._db, storer.request, storer.arrival
        if held:
            storer.parent = next(iter(messages.ancestors(db, held["reply_id"] or held["last_id"], 1)), None)
            storer.held_stamp = messages.last_stamp_before(db, held["last_id"])
        since = iso(arrival.instant - RETRY_WINDOW)
        if retried := calls.retried(db, identity, since, arrival.moment.at):
            storer.chat_id, rows = retried["chat_id"], self._threads.of(retried["id"]).rows
            if len(rows) == len(request.entries):
                return Alignment(list(rows), storer.chat_id, retried["id"])

        session_chat = chats.with_session(db, request.session) if request.session else None
        storer.first_new = self._first_new(request)
        found = Alignment([None] * len(request.entries))
        if not request.options.is_held_by_provider:
            aligner = Aligner(
                db, self._threads, request, len(request.entries), links, session_chat, arrival.instant
            )
            if not (request.options.compacts and (found := aligner.align()).is_complete):
                new = sum(len(entry.link) for entry in request.entries[storer.first_new :])
                aligner.end, aligner.links = storer.first_new, links[: len(links) - new]
                found = aligner.align()
        chat_id = held["chat_id"] if held else session_chat
        # Sharing only untimed messages, such as a prompt's examples, does not make two conversations one.
        if not request.session and (found.in_doubt or any(row and row.timed for row in reversed(found.rows))):
            chat_id = chat_id or found.chat_id
        if merged := self._merged(storer, found, chat_id):
            chat_id, storer.merged = merged
        if request.profile.name and not request.session and not request.is_side:
            chat_id = self._link(request, chat_id, since)
        storer.chat_id = chat_id or self._new_chat(request)
        return found

    def _link(self, request: Request, chat_id: int | None, since: str) -> int | None:
        """Returns the chat of a request that names no session, and notes the parent of a subagent's."""
        db = self._db
        chat_id = chat_id or linking.summarised_chat(db, request)
        if chat_id:
            request.parent_session = chats.parent_session(db, chat_id)
        elif parent := linking.delegating_chat(db, request, since):
            request.parent_session = chats.ensure_session(db, parent)
        return chat_id

    def _first_new(self, request: Request) -> int:
        """Returns the index of the person's last message, or else of the tool results at the end."""
        first = len(request.entries)
        for index in reversed(range(first)):
            entry = request.entries[index]
            if entry.role == "user" and first == len(request.entries):
                is_known = entry.identified and messages.with_key(self._db, entry.key)
                return first if is_known else index
            if entry.role == "tool":
                first = index
            elif entry.role != "system":
                break
        return first

    def _merged(self, storer: Storer, found: Alignment, chat_id: int | None) -> tuple[int, Row] | None:
        """Finds an unanswered message that the new one opens with, and its chat."""
        request, index = storer.request, storer.first_new
        entry = request.entries[index] if index < len(request.entries) else None
        if not entry or entry.role != "user" or not (len(entry.typed) > 1 or entry.result):
            return None
        if not chat_id and (request.session or index > request.prompt_length):
            return None
        before, recently = last_said(found.rows, index), iso(storer.arrival.instant - ABANDONED)
        for call in calls.latest(self._db, chat_id, 16):
            if call.outcome == "ok" or not (chat_id or call.started_at > recently):
                continue
            rows = self._threads.of(call.call_id).rows
            said = [row for row in rows[-8:] if not row.is_background][::-1]
            if not said or [row.id for row in said[1:2]] != ([before.id] if before else []):
                continue
            blocks, typed = (
                [stamp.on for stamp in said[0].stamps if stamp.on != RESULT],
                iter(entry.typed[:-1]),
            )
            if all(block in typed for block in blocks) and (
                blocks or (said[0].role == "tool" and entry.result)
            ):
                return call.chat_id, said[0]
        return None

    def _new_chat(self, request: Request) -> int:
        """Makes a chat, named after the client and the first words of the last question."""
        entries, client = request.entries, request.client
        if request.is_side:
            return chats.named(self._db, f"{client}/{chats.SIDE_REQUESTS}", client)
        questions = (at for at in reversed(range(len(entries))) if entries[at].role == "user")
        asked = next((request.message(at).text for at in questions), "")
        name = "-".join(re.findall(r"[^\W_]+", asked[:200].lower())[:6])[:48].rstrip("-") or "untitled"
        project = next((storable(entry.project) for entry in entries if entry.project), None)
        session, parent = request.session or None, request.parent_session or None
        return chats.create(self._db, f"{client}/{name}", client, session, project, parent)

    def _message_change(self, previous: Record, rows: list[Row], fingerprints: bytes) -> str | None:
        """Says why a request's messages do not start with those of the call before it, if they do not."""
        if xxh3_64_digest(fingerprints[: previous["length"] * 8]) == previous["messages_digest"]:
            return None
        sent, after = self._threads.of(previous["id"]).rows, [row.id for row in rows]
        before = [row.id for row in sent[len(sent) - previous["length"] :]]
        if after and after[0] in before[1:]:
            return "the context was cut"
        if shared_start(before, after) == len(before) - 1:
            return "the last message was replaced"
        return "an earlier message changed"


def preview(request: Request, style: str) -> bytes:
    """Returns a request of our own as `prepare` would stamp it. Nothing is stored."""
    unstored = [Row(0, "prompt", "system")] * request.prompt_length
    return stamping.splice(request, [*unstored, *request.rows], style)[0]


def _setup_change(previous: Record, start: calls.Start, *, is_held: bool) -> str | None:
    """Names what changed before the messages. A provider that holds them may hold that too."""
    for column, why in _SETUP.items():
        if previous[column] != getattr(start, column) and not (is_held and column.endswith("_digest")):
            return why
    return None
