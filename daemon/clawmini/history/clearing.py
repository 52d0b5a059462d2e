"""Clears deleted chats, which are hidden already, from the tables, the search index, the file and its log.

While the daemon is serving, each transaction lasts a few milliseconds, so its traffic goes on in between.
The database alone says what is left to do, so anyone can go on after a kill.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from typing import NamedTuple

from clawmini.history import chats, search
from clawmini.history.database import Connection, error_code, give_way, transaction, tuples
from clawmini.history.forks import Loans
from clawmini.history.pace import LONG_STEP_SECONDS, Pace
from clawmini.history.wal import WriteAheadLog

Work = Iterator[None]  # yields wherever its transaction may end


class _Stride(NamedTuple):
    seconds: float  # of work in a transaction, whose commit takes about as long again
    rest: float  # after a transaction, as a multiple of the time that it took
    batch_bytes: int
    merged_bytes: int
    fewest_rows_a_pass: int
    steps_a_checkpoint: int = 25


_SHORT = _Stride(0.0015, 2, 2**16, 2**14, 500)  # requests have two thirds of the time, on any machine
_LONG = _Stride(LONG_STEP_SECONDS / 2, 0, 2**22, 2**18, 2**15)
_TIGHT = _SHORT._replace(
    seconds=0, steps_a_checkpoint=1
)  # keeps the log tiny, for a disk that is nearly full
_PRAGMAS = ("synchronous = NORMAL", "wal_autocheckpoint = 0", "temp_store = MEMORY", "cache_size = -16000")
# A turn that was under way may have added a tool's result meanwhile.
_DROP_CHAT = "DELETE FROM chats WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM messages WHERE chat_id = ?1)"


def is_owed(db: Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM deleted_chats").fetchone())


def clear(db: Connection, path: str, pause: Callable[[Connection], None] = give_way) -> None:
    """Does what is owed, under the lock of `importing`. It stays owed while a reader needs the log."""
    try:
        _Clearing(db, path, pause).run()
    except sqlite3.Error as error:
        if error_code(error) not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise
        WriteAheadLog(db, path).trim()
        _Clearing(db, path, pause, _TIGHT).run()


class _Clearing:
    def __init__(
        self, db: Connection, path: str, pause: Callable[[Connection], None], only: _Stride | None = None
    ) -> None:
        self._db, self._pause, self._only = db, pause, only
        self._log, self._pace = WriteAheadLog(db, path), Pace(db)

    def run(self) -> None:
        db = self._db
        while chat_ids := chats.uncleared(db):
            for pragma in _PRAGMAS:
                db.execute(f"PRAGMA {pragma}")
            loans, left = Loans(db), list(chat_ids)
            while left:
                # The index counts a step of its work by what it writes. So that a step is short, a good
                # share of what it reads must stay.
                rows = db.execute("SELECT count(*) FROM messages").fetchone()[0]
                with _without_foreign_keys(db):
                    self._in_steps(self._remove(left, loans, rows * 3 // 4))
                self._in_steps(self._merge(search.purge_some))
            self._in_steps(_each(db, _DROP_CHAT, chat_ids))
        if (owed := [row[0] for row in db.execute("SELECT id FROM deleted_chats")]) and self._log.empty():
            self._in_steps(_each(db, "DELETE FROM deleted_chats WHERE id = ?", owed))

    def _in_steps(self, work: Work) -> None:
        for number in count(1):
            self._stride = stride = self._only or (_SHORT if self._pace.is_serving() else _LONG)
            with transaction(self._db):
                began = time.monotonic()
                if not any(time.monotonic() > began + stride.seconds for _ in work):
                    break
            time.sleep(stride.rest * (time.monotonic() - began))
            self._pause(self._db)
            if number % stride.steps_a_checkpoint == 0 or (stride is _LONG and self._log.needs_trimming()):
                self._log.trim()
        if stride is _TIGHT:
            self._log.trim()

    def _remove(self, chat_ids: list[int], loans: Loans, most: int) -> Work:
        """Removes about so many messages, newest first, and takes each chat that is empty off the list."""
        db, removed = self._db, 0
        while chat_ids and removed < max(most, self._stride.fewest_rows_a_pass):
            if loans.are_left():
                loans.hand_one_over()
            elif batch := self._last(
                "messages", chat_ids[-1], "length(content) + length(coalesce(wire, ''))"
            ):
                search.forget(db, batch)
                db.execute(f"DELETE FROM marks WHERE message_id IN (SELECT id FROM messages WHERE {batch})")
                removed += db.execute(f"DELETE FROM messages WHERE {batch}").rowcount
            elif batch := self._last("calls", chat_ids[-1], "length(coalesce(versions, ''))"):
                db.execute(f"DELETE FROM calls WHERE {batch}")
            else:
                chat_ids.pop()
            yield
            yield from self._merge(search.merge_some)

    def _merge(self, merge_some: Callable[[Connection, int], bool]) -> Work:
        while merge_some(self._db, self._stride.merged_bytes):
            yield

    def _last(self, table: str, chat_id: int, size: str) -> str | None:
        """Returns the SQL condition for a batch of a chat's last rows, if it has any."""
        db, rows = self._db, f"FROM {table} WHERE chat_id = ? ORDER BY id DESC"
        with closing(tuples(db, f"SELECT {size} {rows}", chat_id)) as sizes:
            found = search.rows_in_step((length for (length,) in sizes), self._stride.batch_bytes)
        first = db.execute(f"SELECT id {rows} LIMIT 1 OFFSET ?", (chat_id, found - 1)).fetchone()
        return first and f"chat_id = {chat_id:d} AND id >= {first[0]:d}"


@contextmanager
def _without_foreign_keys(db: Connection) -> Iterator[None]:
    """Leaves a message's marks to the caller, as a cascade is more than half the cost of deleting a row."""
    db.execute("PRAGMA foreign_keys = OFF")
    try:
        yield
    finally:
        db.execute("PRAGMA foreign_keys = ON")


def _each(db: Connection, statement: str, ids: list[int]) -> Work:
    for row_id in ids:
        db.execute(statement, (row_id,))
        yield
