"""Stores a long history that a client brings along, after its request has left.

Such messages have no time and get no stamp, so the request need not wait for them. They get their ids at
once, and their rows while the provider thinks. Until the reply ends, the client still has them all.
"""

import time
from bisect import bisect_left
from itertools import islice

from msgspec import Struct

from clawmini.core.request import Request
from clawmini.history import calls, messages, search
from clawmini.history.database import Connection
from clawmini.history.messages import Row


class Backlog(Struct):
    db: Connection
    request: Request
    chat_id: int
    call_id: int
    stored_at: str
    rows: list[Row]  # of the whole request
    indexes: list[int]  # of those that have only their id so far

    def store(self, seconds: float = float("inf")) -> bool:
        """Inside a transaction, stores messages for about so long. Returns whether any are left."""
        db, deadline = self.db, time.perf_counter() + seconds
        if not calls.is_unfinished(db, self.call_id):  # its chat was deleted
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
