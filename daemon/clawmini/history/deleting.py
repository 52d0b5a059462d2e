"""Deletes chats for good: from the tables, the search index, the file's free space and its log.

Each chat goes whole, in a transaction that ends soon after it, so the daemon's traffic goes on in between.
"""

import json
import os
import time
from collections import defaultdict
from typing import NamedTuple

from clawmini.history import importing, layouts, search
from clawmini.history.chats import SIDE_REQUESTS
from clawmini.history.database import UNLISTED, Connection, give_way, transaction
from clawmini.locks import open_lock
from clawmini.times import iso, system_clock

_STEP_SECONDS = 0.01


def with_side_requests(db: Connection, chat_ids: list[int]) -> list[int]:
    """Adds each client's side requests, which quote its chats and do not say which."""
    query = """
        SELECT id FROM chats WHERE name IN (
            SELECT client || '/' || ? FROM chats WHERE id IN (SELECT value FROM json_each(?))
        )
    """
    return sorted({*chat_ids, *(row[0] for row in db.execute(query, (SIDE_REQUESTS, json.dumps(chat_ids))))})


def with_subagents(db: Connection, chat_id: int) -> list[int]:
    """Adds the chats of a chat's subagents, and of theirs, unless another chat has the same session."""
    query = """
        WITH RECURSIVE family (id, session) AS (
            SELECT id, session FROM chats WHERE id = ?
            UNION SELECT child.id, child.session
            FROM family JOIN chats AS child ON child.parent_session = family.session
            WHERE NOT EXISTS (SELECT 1 FROM chats WHERE session = family.session AND id != family.id)
        ) SELECT id FROM family
    """
    return [row[0] for row in db.execute(query, (chat_id,))]


def count_messages(db: Connection, chat_ids: list[int]) -> int:
    query = f"""
        SELECT count(*) FROM messages
        WHERE chat_id IN (SELECT value FROM json_each(?)) AND kind NOT IN {UNLISTED}
    """
    return int(db.execute(query, (json.dumps(chat_ids),)).fetchone()[0])


class Deleted(NamedTuple):
    chats: int
    messages: int
    still_in_log: bool  # another program's open read keeps old pages there for now


def delete_chats(db: Connection, path: str, chat_ids: list[int], idle_since: str | None) -> Deleted:
    """Deletes chats. It spares one that wakes meanwhile, if they were chosen for being idle."""
    chats = messages = 0
    with importing.exclusively(db, path):
        os.close(open_lock(_owed(path)))
        try:
            loans, left = _Loans(db), sorted(chat_ids)  # taken from the end: forks are newer than originals
            while left:
                with transaction(db):
                    search.index_next(db)
                    loans.catch_up()
                    step_ends = time.monotonic() + _STEP_SECONDS
                    while left and time.monotonic() < step_ends:
                        if _is_due(db, chat_id := left.pop(), idle_since):
                            chats, messages = chats + 1, messages + count_messages(db, [chat_id])
                            for doomed in with_side_requests(db, [chat_id]):
                                _delete(db, doomed, loans)
                give_way(db)
        finally:
            emptied = _scrub(db, path)
    return Deleted(chats, messages, not emptied)


def scrub_if_owed(db: Connection, path: str) -> None:
    """Ends the work of a deletion that was killed."""
    if os.path.exists(_owed(path)):
        with importing.if_free(path) as nobody_is_deleting:
            if nobody_is_deleting and os.path.exists(_owed(path)):
                _scrub(db, path)


def _owed(path: str) -> str:
    """Names the file that says that the search index and the log may hold words of deleted chats."""
    return f"{path}.deleting"


def _scrub(db: Connection, path: str) -> bool:
    search.purge(db)
    timeout = db.execute("PRAGMA busy_timeout").fetchone()[0]
    db.execute(f"PRAGMA busy_timeout = {min(timeout, 2000)}")  # the daemon cannot write while this waits
    is_busy = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    os.unlink(_owed(path))
    return not is_busy


def _is_due(db: Connection, chat_id: int, idle_since: str | None) -> bool:
    query = "SELECT 1 FROM chats WHERE id = ?1 AND (?2 IS NULL OR active_at < ?2)"
    return bool(db.execute(query, (chat_id, idle_since)).fetchone())


class _Loans:
    """Tracks which chats hold messages that are not their own, and the first call of each that does."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._holders: dict[int, dict[int, int]] = defaultdict(dict)  # by message, then by chat
        self._held: dict[int, list[int]] = defaultdict(list)  # by chat
        self._through = 0
        self.catch_up()  # outside any transaction, as this one reads every call

    def catch_up(self) -> None:
        newest = self._db.execute("SELECT coalesce(max(id), 0) FROM calls").fetchone()[0]
        query = "SELECT id, chat_id, layout FROM calls WHERE id > ? AND id <= ? ORDER BY id"
        for message_id, call in layouts.borrowed(self._db, self._db.execute(query, (self._through, newest))):
            self._holders[message_id].setdefault(call["chat_id"], call["id"])
            self._held[call["chat_id"]].append(message_id)
        self._through = newest

    def drop(self, chat_id: int) -> None:
        for message_id in self._held.pop(chat_id, ()):
            self._holders[message_id].pop(chat_id, None)

    def heir(self, message_id: int) -> tuple[int, int] | None:
        """Returns the chat that gets a message when its own is deleted, and that chat's call."""
        return next(iter(self._holders.get(message_id, {}).items()), None)


def _delete(db: Connection, chat_id: int, loans: _Loans) -> None:
    loans.drop(chat_id)
    for (message_id,) in db.execute("SELECT id FROM messages WHERE chat_id = ?", (chat_id,)).fetchall():
        if heir := loans.heir(message_id):
            _hand_over(db, message_id, *heir)
    search.forget(db, f"chat_id = {chat_id:d}")
    db.execute("DELETE FROM reminders WHERE chat = (SELECT name FROM chats WHERE id = ?)", (chat_id,))
    db.execute("DELETE FROM messages WHERE chat_id = ?", (chat_id,))
    db.execute("DELETE FROM calls WHERE chat_id = ?", (chat_id,))
    if session := db.execute("SELECT session FROM chats WHERE id = ?", (chat_id,)).fetchone()[0]:
        importing.note_deletion(db, session, iso(system_clock()))
    db.execute("DELETE FROM chats WHERE id = ?", (chat_id,))


def _hand_over(db: Connection, message_id: int, chat_id: int, call_id: int) -> None:
    """Gives a message to another chat that still holds it, under the same id."""
    message = dict(db.execute("SELECT * FROM messages WHERE id = ?", (message_id,)).fetchone())
    message |= {"chat_id": chat_id, "call_id": message["call_id"] and call_id}
    db.execute("DELETE FROM messages WHERE id = ?", (message_id,))
    db.execute(f"INSERT INTO messages VALUES ({', '.join('?' * len(message))})", list(message.values()))
