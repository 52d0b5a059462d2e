"""The daemon's connection to the database.

A commit takes microseconds and runs on the event loop, once for all the writes that are waiting. All that
can take longer happens elsewhere: a lock is tried again later, one thread syncs the log, and another keeps
the search index and the log's size.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import Struct

from clawmini.errors import ClawminiError
from clawmini.history import calls, database, importing, runs, schema
from clawmini.history.database import Connection
from clawmini.history.syncing import Syncer
from clawmini.history.upkeep import Upkeep

T = TypeVar("T")
_RETRY_SECONDS = 0.001
_PRAGMAS = (
    "synchronous = NORMAL",
    "wal_autocheckpoint = 0",
    "journal_size_limit = 16777216",
    "temp_store = MEMORY",  # or a savepoint can copy messages to a file outside the workspace
)


class _Write(Struct, eq=False):
    work: Callable[[Connection], Any]
    dry_run: bool
    asked_at: float
    over: asyncio.Future[None]
    result: Any = None
    error: Exception | None = None


def _cancel_at_next_wait() -> None:
    if task := asyncio.current_task():
        task.uncancel()
        task.cancel()


class Store:
    def __init__(self, path: str) -> None:
        self.path = path
        with schema.opened(path, write=True) as db:
            importing.clear_abandoned(db, path)
            with database.transaction(db):
                calls.interrupt_running(db)
                runs.interrupt_running(db)
            self.db = database.connect(path, write=True, wait=0)
            for pragma in _PRAGMAS:
                self.db.execute(f"PRAGMA {pragma}")
        self.on_rollback: Callable[[], object] = lambda: None  # for those who cache what they wrote
        self._inode = os.stat(path).st_ino
        self._writes: list[_Write] = []
        self._committed = asyncio.Event()
        self._syncer = Syncer(f"{path}-wal")
        self._upkeep = Upkeep(path)

    def close(self) -> None:
        self._commit_waiting()
        self._syncer.close()
        self._upkeep.stop()
        self.db.close()

    def is_in_place(self) -> bool:
        """Tells whether the file is still there. SQLite goes on writing to one that was deleted."""
        try:
            return os.stat(self.path).st_ino == self._inode and not self._syncer.file_is_deleted()
        except OSError:
            return False

    def read(self, work: Callable[[Connection], T]) -> T:
        try:
            return work(self.db)
        except sqlite3.Error as error:
            raise database.explain(self.path, error) from None

    async def write(
        self, work: Callable[[Connection], T], *, dry_run: bool = False, certain: bool = False
    ) -> T:
        """Commits all of `work` or none. That survives a kill at once, and a power cut after `sync`.

        A dry run is taken back. Cancelling stops only a write that waits for another program's lock, and
        not a `certain` one. Any other is done, and its caller is cancelled at its next wait.
        """
        loop = asyncio.get_running_loop()
        if not self._writes:
            loop.call_soon(self._commit_waiting)
        self._writes.append(write := _Write(work, dry_run, time.monotonic(), loop.create_future()))
        try:
            await write.over
        except asyncio.CancelledError:
            if write in self._writes:
                if not certain:
                    self._writes.remove(write)
                raise
            _cancel_at_next_wait()
        if isinstance(write.error, sqlite3.Error):
            raise database.explain(self.path, write.error)
        if write.error:
            raise write.error
        result: T = write.result
        return result

    def sync(self) -> Awaitable[None]:
        """Waits until all that was committed is on the disk."""
        return self._syncer.sync()

    async def next_commit(self) -> None:
        self._committed.clear()
        await self._committed.wait()

    def _commit_waiting(self) -> None:
        writes, self._writes = self._writes, []
        try:
            if writes:
                self._commit(writes)
        except Exception as error:
            if isinstance(error, sqlite3.Error) and database.error_code(error) == sqlite3.SQLITE_BUSY:
                writes = self._put_off(writes)
            else:
                self.on_rollback()
            for write in writes:
                write.error = write.error or error
        for write in writes:
            if not write.over.cancelled():
                write.over.set_result(None)

    def _commit(self, writes: list[_Write]) -> None:
        if not self.is_in_place():
            raise ClawminiError(
                f"{self.path} was deleted or replaced under the daemon; run `clawmini up`", 503
            )
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            for write in writes:
                self._attempt(write, alone=len(writes) == 1)
        self._upkeep.note_writes(len(writes))
        self._committed.set()

    def _attempt(self, write: _Write, *, alone: bool) -> None:
        db = self.db
        if not alone:
            db.execute("SAVEPOINT write")
        try:
            write.result = write.work(db)
        except Exception as error:
            if not db.in_transaction:  # after some errors, SQLite has taken back everyone's work
                raise
            write.error = error
        if write.error or write.dry_run:
            self.on_rollback()
            db.execute("ROLLBACK" if alone else "ROLLBACK TO write")
        if not alone:
            db.execute("RELEASE write")

    def _put_off(self, writes: list[_Write]) -> list[_Write]:
        """Tries writes again later, as another program has the lock. Returns those that waited too long."""
        too_early = time.monotonic() - database.LOCK_WAIT_SECONDS
        self._writes = [write for write in writes if write.asked_at > too_early]
        if self._writes:
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._commit_waiting)
        return [write for write in writes if write.asked_at <= too_early]
