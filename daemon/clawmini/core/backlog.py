"""Stores a long history that a client brings along, after its request has left.

Such messages have no time and get no stamp, so the request need not wait for them. They get their ids at
once, and their rows while the provider thinks. Until the reply ends, the client still has them all. If the
daemon is killed meanwhile, the client's next request brings the rest.
"""

import time
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from msgspec import Struct
from xxhash import xxh3_64_digest

from clawmini.clients.profile import ClientProfile
from clawmini.core.entry import Entry, own_part, read_entry
from clawmini.core.request import Request
from clawmini.formats import FORMATS
from clawmini.history import calls, layouts, messages, search
from clawmini.history.database import Connection, Record
from clawmini.history.messages import Row
from clawmini.history.threads import Threads

_LAST_ENTRIES = 8  # of a request, which show whether it needs a backlog's rows

_Missing = list[tuple[int, int]]  # a place from a call's end, and the id that it has for that message


def reserved_rows(request: Request, entries: Iterable[Entry], ids: Iterable[int]) -> list[Row]:
    """Returns the rows that the messages of a backlog will have. Each one's parent has the id before it."""
    kinds = {role: request.kind_of(role) for role in ("user", "assistant", "tool")}
    return [
        Row(row_id, kinds[e.role], e.role, row_id - 1, False, e.evidence, None, False, False, e.key, e.digest)
        for e, row_id in zip(entries, ids, strict=False)
    ]


class Backlog(Struct, dict=True):
    db: Connection
    request: Request
    chat_id: int
    call_id: int
    stored_at: str
    rows: list[Row] | dict[int, Row]  # by index
    indexes: list[int]  # of those that have only their id so far

    @cached_property
    def keys(self) -> set[bytes | None]:
        return {self.rows[index].key for index in self.indexes}

    def store(self, seconds: float = float("inf")) -> bool:
        """Inside a transaction, stores messages for about so long. Returns whether any are left."""
        db, deadline = self.db, time.perf_counter() + seconds
        if not calls.with_id(db, self.call_id):  # its chat was deleted
            return False
        # The database says how far this got, since a transaction can be taken back.
        done = bisect_left(self.indexes, True, key=lambda at: not messages.exists(db, self.rows[at].id))
        added = []
        for index in islice(self.indexes, done, None):
            added.append(self._add(index))
            if time.perf_counter() > deadline:
                break
        search.index_late(db, added)
        return done + len(added) < len(self.indexes)

    def _add(self, index: int) -> int:
        request, row = self.request, self.rows[index]
        self.rows[index] = messages.add(
            self.db, self.chat_id, request.message(index), self.stored_at, row_id=row.id, kind=row.kind,
            api=request.wire.name, wire=request.json(index), parent_id=row.parent_id, call_id=self.call_id,
            key=row.key,
        )  # fmt: skip
        return row.id


class Backlogs:
    """Sees to it that a request finds the rows that it would have found had nothing been put off."""

    def __init__(self, db: Connection, threads: Threads) -> None:
        self._db, self._threads = db, threads
        threads.before_reading = self._store_of
        self._under_way: dict[int, Backlog] = {}  # by call
        self._killed = [
            (call, missing)
            for call in calls.interrupted(db)
            if (missing := layouts.missing(db, call["layout"]))
        ]

    def add(self, backlog: Backlog) -> None:
        self._under_way[backlog.call_id] = backlog

    def _store_of(self, call_id: int) -> None:
        if backlog := self._under_way.get(call_id):
            backlog.store()

    def store_for(self, request: Request, fingerprints: bytes) -> None:
        """Stores the backlogs that a request goes on from. `fingerprints` are of all after its prompt."""
        db = self._db
        for call_id, backlog in list(self._under_way.items()):
            if not calls.is_unfinished(db, call_id):  # it has ended, or was taken back
                del self._under_way[call_id]
            elif sum(entry.key in backlog.keys for entry in request.entries[-_LAST_ENTRIES:]) > 1:
                backlog.store()
        for call, missing in self._killed:
            if self._brings(request, fingerprints, call, missing):
                end = request.prompt_length + call["length"]
                ids = {end + at: row_id for at, row_id in missing}
                reserved = reserved_rows(request, [request.entries[at] for at in ids], ids.values())
                rows = dict(zip(ids, reserved, strict=True))
                Backlog(db, request, call["chat_id"], call["id"], call["started_at"], rows, [*rows]).store()
                self._threads.forget()  # it may hold that call with stand-ins

    def _brings(self, request: Request, fingerprints: bytes, call: Record, missing: _Missing) -> bool:
        """Tells whether a request has the messages of a killed call, up to the last one that is missing."""
        db, entries, end = self._db, request.entries, request.prompt_length + call["length"]
        (first, first_id), (last, last_id) = missing[0], missing[-1]
        if -first >= call["length"] or end + last >= len(entries) or messages.exists(db, last_id):
            return False
        if messages.rows(db, [first_id - 1])[0].key != entries[end + first - 1].key:
            return False
        # What followed is stored. The client may have changed it, or merged it with its next message.
        ids = layouts.load(db, call["id"])
        after = (_fingerprint(db, row_id, request.profile) for row_id in ids[len(ids) + last + 1 :])
        held = b"".join([fingerprints[: (call["length"] + last + 1) * 8], *after])
        # A message that was deleted by hand is missing too, and can be of any kind.
        are_plain = all(entries[end + at].is_plain for at, _ in missing)
        return are_plain and xxh3_64_digest(held) == call["messages_digest"]


def _fingerprint(db: Connection, row_id: int, profile: ClientProfile) -> bytes:
    api, json = messages.wire_of(db, row_id)
    if not api:
        return b""
    message = FORMATS[api].parse(json)
    return read_entry(message, own_part(message, profile), json, 0, profile).fingerprint
