"""Lets an import be all or nothing without stopping the daemon's traffic.

One long transaction would hold the write lock for minutes. So an import takes a range of ids, which the
`importing` table hides from every reader, fills it in short transactions, and shows it in a last one.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import repeat
from typing import TypeVar

from xxhash import xxh3_128_digest

from clawmini.history import chats, clearing, search
from clawmini.history.database import Connection, free_bytes, log_path, next_id, transaction
from clawmini.history.pace import Pace
from clawmini.history.wal import WriteAheadLog
from clawmini.locks import locked

T = TypeVar("T")

_LONG_STEP_BYTES = 2**21
_ROOM_FOR_LONG_STEPS = 2**25  # bytes
_LEAST_ROOM = 2**21  # for a short step, and for taking the import back


def _lock_file(path: str) -> str:
    return f"{path}.import.lock"


@contextmanager
def exclusively(db: Connection, path: str) -> Iterator[None]:
    """Waits for any other import or deletion, ends one that was killed, and undoes an unfinished import."""
    with locked(_lock_file(path)):
        _undo(db)
        if chats.uncleared(db):
            clearing.clear(db, path)
        try:
            yield
        finally:
            _undo(db)


def end_deletion(db: Connection, path: str) -> None:
    """Waits for a deletion that is under way, or ends one that was killed."""
    with exclusively(db, path):
        pass


def if_free(path: str) -> AbstractContextManager[bool]:
    """Takes the lock of `exclusively` if nobody has it, and says whether it did."""
    return locked(_lock_file(path), wait=False)


def clear_abandoned(db: Connection, path: str) -> None:
    with if_free(path) as nobody_is_importing:
        if nobody_is_importing:
            _undo(db)


def give_back(db: Connection, messages: range, new_calls: range) -> None:
    """Inside a transaction, frees the unused end of what `take_ids` gave, unless later ids were taken."""
    update = "UPDATE sqlite_sequence SET seq = ? WHERE name = ? AND seq = ?"
    db.execute(update, (new_calls.start - 1, "calls", new_calls.stop - 1))
    if db.execute(update, (messages.start - 1, "messages", messages.stop - 1)).rowcount:
        db.execute("UPDATE searchable SET through_id = ?", (messages.start - 1,))


def is_unchanged(db: Connection, version: bytes | None) -> bool:
    """Tells whether this version of a file has been imported."""
    return bool(db.execute("SELECT 1 FROM imported_files WHERE version = ?", (version,)).fetchone())


def note_files(db: Connection, versions: list[bytes]) -> None:
    """Remembers imported files. This is the commit that syncs the disk for all of them."""
    db.execute("PRAGMA synchronous = FULL")
    with transaction(db):
        db.executemany("INSERT OR IGNORE INTO imported_files VALUES (?)", zip(versions))


def note_deletion(db: Connection, session: str, now: str) -> None:
    """Remembers that a session was deleted, so that no import brings it back from its client's files."""
    db.execute("REPLACE INTO deleted_sessions VALUES (?, ?)", (xxh3_128_digest(session.encode()), now))


def deleted_at(db: Connection, session: str) -> str | None:
    query = "SELECT deleted_at FROM deleted_sessions WHERE digest = ?"
    found = db.execute(query, (xxh3_128_digest(session.encode()),)).fetchone()
    return found[0] if found else None


class Steps(Pace):
    """Splits an import into transactions, and stops it while the disk has room left to take it back."""

    def __init__(self, db: Connection, *, is_undoing: bool = False) -> None:
        super().__init__(db)
        self._path, self._is_undoing = db.execute("PRAGMA database_list").fetchone()["file"], is_undoing
        self._log_path = log_path(self._path)
        db.execute("PRAGMA wal_autocheckpoint = 10000")  # pages; a daemon that is serving does it sooner

    def run(
        self,
        items: Sequence[T],
        work: Callable[[Sequence[T]], object],
        sizes: Callable[[Sequence[T]], Iterable[int]] = lambda items: repeat(0, len(items)),
    ) -> None:
        """Calls `work` with a slice of the items in each transaction. `sizes` gives their bytes."""
        while items:
            most = self._step_bytes()
            count = search.rows_in_step(sizes(items[: most // search.ROW_BYTES]), most)
            with transaction(self.db):
                work(items[:count])
            items = items[count:]
            self.pause()
            while search.merge_some(self.db, self._step_bytes()):
                self.pause()

    def take_ids(self, messages: int, new_calls: int) -> tuple[range, range]:
        """Takes and hides ids. The import indexes its own messages, so the index's mark moves past them."""
        db = self.db
        while search.index_some(db):
            self.pause()
        with transaction(db):
            search.index_next(db)
            taken = []
            for table, count in (("messages", messages), ("calls", new_calls)):
                first = next_id(db, table)
                taken.append(range(first, first + count))
                db.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
                db.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, first + count - 1))
            db.execute("UPDATE searchable SET through_id = ?", (taken[0].stop - 1,))
            db.execute(
                "INSERT INTO importing VALUES (?, ?, ?, ?)",
                [n for ids in taken for n in (ids.start, ids.stop - 1)],
            )
        return taken[0], taken[1]

    def _step_bytes(self) -> int:
        """Makes room for the next step if need be, and returns its size."""
        if self._room() < _ROOM_FOR_LONG_STEPS:
            WriteAheadLog(self.db, self._path).empty()
            if self._room() < _LEAST_ROOM and not self._is_undoing:
                raise sqlite3.OperationalError("the disk is full")
            return search.STEP_BYTES
        return search.STEP_BYTES if self.is_serving() else _LONG_STEP_BYTES

    def _room(self) -> int:
        """Counts the bytes that stay free once the log is copied into the file. Until then it cannot go."""
        return free_bytes(self._path) - os.path.getsize(self._log_path)


def show(db: Connection) -> None:
    db.execute("DELETE FROM importing")


def show_before(db: Connection, message_id: int, call_id: int) -> None:
    """Shows the rows with lower ids than these."""
    db.execute("DELETE FROM importing WHERE last_message < ? AND last_call < ?", (message_id, call_id))
    update = "UPDATE importing SET first_message = max(first_message, ?), first_call = max(first_call, ?)"
    db.execute(update, (message_id, call_id))


def _undo(db: Connection) -> None:
    def remove_messages(ids: Sequence[int]) -> None:
        search.forget(db, f"id BETWEEN {ids[0]} AND {ids[-1]}")
        db.execute("DELETE FROM messages WHERE id BETWEEN ? AND ?", (ids[0], ids[-1]))

    def remove_calls(ids: Sequence[int]) -> None:
        db.execute("DELETE FROM calls WHERE id BETWEEN ? AND ?", (ids[0], ids[-1]))

    for taken in (ranges := db.execute("SELECT * FROM importing").fetchall()):
        steps = Steps(db, is_undoing=True)
        steps.run(range(taken["first_message"], taken["last_message"] + 1), remove_messages)
        steps.run(range(taken["first_call"], taken["last_call"] + 1), remove_calls)
    if ranges:
        with transaction(db):
            db.execute("DELETE FROM chats WHERE active_at IS NULL")
            show(db)
