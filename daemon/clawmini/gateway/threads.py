"""A thread is the dialogue of one call: its request's messages without the background, then its reply."""

from typing import NamedTuple

from cachetools import LRUCache

from clawmini.history import calls, messages
from clawmini.history.kinds import BACKGROUND
from clawmini.history.messages import Row
from clawmini.history.store import Store

_MOST_ROWS = 200_000


class Thread(NamedTuple):
    rows: list[Row]
    keys: list[bytes | None]  # as the client last sent them
    prompt: bytes | None  # the key of its system prompt


class Threads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: LRUCache[int, Thread] = LRUCache(
            _MOST_ROWS, lambda t: min(len(t.rows) + 50, _MOST_ROWS)
        )
        store.caches.append(self._recent)

    def of(self, call_id: int) -> Thread:
        thread = self._recent.get(call_id)
        if thread is None:
            call = calls.with_id(self._store.db, call_id)
            reply = [call["reply_id"]] if call and call["reply_id"] else []
            stored = messages.rows(self._store.db, self._store.layouts.of(call_id).ids + reply)
            rows = [row for row in stored if row.kind not in BACKGROUND]
            prompt = stored[0].key if stored and stored[0].kind in BACKGROUND else None
            thread = self._recent[call_id] = Thread(rows, [row.key for row in rows], prompt)
        return thread

    def remember(self, call_id: int, thread: Thread) -> None:
        self._recent[call_id] = thread

    def add_reply(self, call_id: int, reply: Row) -> None:
        if thread := self._recent.get(call_id):
            thread.rows.append(reply)
            thread.keys.append(reply.key)
