"""`prepare` turns a request into a stamped call, and `record` stores what came of it.

Both run inside a transaction of the caller's, who sends the call in between.
"""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from clawmini.core import placing, stamping
from clawmini.core.backlog import Backlog, Backlogs
from clawmini.core.entry import key_and_link
from clawmini.core.request import Request
from clawmini.core.storing import Arrival, Storer
from clawmini.formats import FORMATS
from clawmini.formats.base import Format
from clawmini.formats.message import Message, Part, digest
from clawmini.formats.reply import OUT_OF_TOKENS, Response
from clawmini.formats.spans import dumps
from clawmini.history import calls, chats, messages
from clawmini.history.database import COMPACTED, CUT, UNSEEN, Connection, Record, next_id, storable
from clawmini.history.layouts import shared_start
from clawmini.history.messages import Row, last_said
from clawmini.history.threads import Threads
from clawmini.stamps.moment import Moment
from clawmini.stamps.style import OFF

_STEP = 100  # messages, whose versions take a millisecond or two to make
_KEYS_A_STEP = 1000
LONG_HISTORY = 2 * _KEYS_A_STEP  # messages, beyond which `search_history` is worth its time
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
    backlog: Backlog | None = None  # the caller may store it in steps; `record` stores what is left


class Core:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self.threads = Threads(db)
        self._backlogs = Backlogs(db, self.threads)

    def forget(self) -> None:
        """Drops what is cached of the database, after a transaction was taken back."""
        self.threads.forget()

    def search_history(self, request: Request) -> Iterator[bool]:
        """Finds a client's last known message and reads its thread, which `prepare` would do with no pause.

        This only reads, and yields True wherever it can be paused.
        """
        db, entries = self._db, request.entries
        for end in range(len(entries), 0, -_KEYS_A_STEP):
            step = reversed(entries[max(0, end - _KEYS_A_STEP) : end])
            keys = [entry.key for entry in step if entry.role != "system"]
            if known := messages.known_keys(db, keys, 1):
                for call in calls.bringing(db, "key", keys[known[0]])[:1]:
                    if call.outcome == "ok":  # or its backlog may not be stored yet
                        yield from self.threads.load(call.call_id)
                return
            request.unknown = range(max(0, end - _KEYS_A_STEP), len(entries) - _KEYS_A_STEP)
            yield True

    def make_versions(self, request: Request, arrival: Arrival) -> Iterator[bool]:
        """Makes the versions of a long request of our own, which `prepare` would make without a pause.

        Every message needs one after an import or a change of format. This only reads, and yields True
        wherever it can be paused.
        """
        if not request.chat_id or len(request.rows) - len(request.seen.spans) <= _STEP:
            return
        place = placing.place_own(self._db, self.threads, request, request.chat_id)
        storer = Storer(self._db, request, arrival, place, call_id=0)
        for index, row in enumerate(place.found.rows):
            if row and row.digest != request.entries[index].digest:
                patch = self.threads.patch(row.id, request.json(index))
                request.versions[row.id] = storer.changed(index, row), patch
                if len(request.versions) % _STEP == 0:
                    yield True

    def prepare(self, request: Request, provider: str, arrival: Arrival) -> Call:
        """Stores what is new in a request, stamps it, and records the call before it leaves."""
        db, now = self._db, arrival.moment.at
        if request.is_classifier:
            arrival = replace(arrival, style=OFF)
        links = request.columns.links
        if prefill := placing.take_prefill(db, request, links):
            links = links[:-8]
        fingerprints = request.columns.fingerprints[(request.prompt_length - len(request.wrappers)) * 8 :]
        setup = (request.prompt_digest(undated=False), request.tools_digest)
        identity = xxh3_64_digest(
            b"".join([*setup, fingerprints, digest(request.session, request.options.previous_response)])
        )
        self._backlogs.store_for(request, fingerprints)
        place = placing.place(db, self.threads, request, arrival.moment, identity, links)
        call_id, held = next_id(db, "calls"), place.held
        storer = Storer(db, request, arrival, place, call_id)
        rows = storer.fill()
        body, undated = stamping.splice(request, rows, arrival.style, dated=bool(held and held["undated"]))

        def patch_at(index: int) -> bytes:
            made = request.versions.get(rows[index].id)
            return made[1] if made else self.threads.patch(rows[index].id, request.json(index))

        base = place.found.call_id if place.found.chat_id == place.chat_id else None
        base, layout, versions = self.threads.encode(call_id, rows, base, patch_at)
        last = last_said(rows, len(rows)) or place.parent
        start = calls.Start(
            id=call_id,
            chat_id=place.chat_id,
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
        previous = None if request.is_side else calls.last_in(db, start.chat_id)
        if previous and previous["messages_digest"] != UNSEEN:
            start.cache_break = _setup_change(previous, start, is_held=bool(held)) or (
                None if held else self._message_change(previous, rows[request.prompt_length :], fingerprints)
            )
        calls.start(db, start)
        chats.touch(db, start.chat_id, now)
        backlog = None
        if storer.late:
            self._backlogs.add(
                backlog := Backlog(db, request, start.chat_id, call_id, now, rows, storer.late)
            )
        return Call(
            start.id, start.chat_id, request.wire, start.last_id, start.style, undated, request.is_side,
            body, links if request.client else None, prefill, backlog,
        )  # fmt: skip

    def record(self, call: Call, response: Response, moment: Moment) -> list[tuple[Row, Message]]:
        """Stores a call's replies and its outcome, and returns the replies."""
        if call.backlog:
            call.backlog.store()
        if not calls.is_unfinished(self._db, call.id):  # its chat was deleted, or it was fetched before
            return []
        has_text = response.outcome == "ok" or (response.reply.begun and response.outcome != "pending")
        is_partial = response.outcome != "ok" or response.reply.stop in OUT_OF_TOKENS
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
                style=call.style, undated=call.undated, partial=is_partial,
            )  # fmt: skip
            self.threads.note_reply(call.id, row)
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

    def _message_change(self, previous: Record, rows: list[Row], fingerprints: bytes) -> str | None:
        """Says why a request's messages do not start with those of the call before it, if they do not."""
        if xxh3_64_digest(fingerprints[: previous["length"] * 8]) == previous["messages_digest"]:
            return None
        sent, after = self.threads.of(previous["id"]).rows, [row.id for row in rows]
        before = [row.id for row in sent[len(sent) - previous["length"] :]]
        has_summary = any(row.is_background and row.id > (previous["last_id"] or 0) for row in rows)
        if has_summary and len(after) < len(before) and calls.side_since(self._db, previous):
            return COMPACTED
        if after and after[0] in before[1:]:
            return CUT
        if shared_start(before, after) == len(before) - 1:
            return "the last message was replaced"
        return "an earlier message changed"


def _setup_change(previous: Record, start: calls.Start, *, is_held: bool) -> str | None:
    """Names what changed before the messages. A provider that holds them may hold that too."""
    for column, why in _SETUP.items():
        if previous[column] != getattr(start, column) and not (is_held and column.endswith("_digest")):
            return why
    return None
