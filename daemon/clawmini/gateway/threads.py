"""A thread is the dialogue of one call: its request's messages without the background, then its reply."""

from msgspec import Struct

from clawmini.history import calls, messages
from clawmini.history.kinds import BACKGROUND
from clawmini.history.messages import Row
from clawmini.history.store import Store
from clawmini.recent import Recent

_MOST_ROWS = 200_000


class Thread(Struct):
    rows: list[Row]
    keys: list[bytes | None]  # as the client last sent them
    prompt: bytes | None  # the key of its system prompt

    def place_of(self, row_id: int) -> int | None:
        for place in reversed(range(len(self.rows))):
            if self.rows[place].id == row_id:
                return place
        return None


class Threads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: Recent[int, Thread] = Recent(_MOST_ROWS)
        store.caches.append(self._recent)

    def of(self, call_id: int) -> Thread:
        thread = self._recent.get(call_id)
        if thread is None:
            call = calls.with_id(self._store.db, call_id)
            reply = [call["reply_id"]] if call and call["reply_id"] else []
            stored = messages.rows(self._store.db, self._store.layouts.of(call_id).ids + reply)
            rows = [row for row in stored if row.kind not in BACKGROUND]
            prompt = stored[0].key if stored and stored[0].kind in BACKGROUND else None
            thread = Thread(rows, [row.key for row in rows], prompt)
            self.remember(call_id, thread)
        return thread

    def remember(self, call_id: int, thread: Thread) -> None:
        self._recent.keep(call_id, thread, len(thread.rows) + 100)

    def add_reply(self, call_id: int, reply: Row) -> None:
        if thread := self._recent.get(call_id):
            thread.rows.append(reply)
            thread.keys.append(reply.key)
