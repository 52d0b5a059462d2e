"""The daemon's connection to the database.

A commit takes microseconds and runs on the event loop, once for all the writes that are waiting. All that
can take longer happens elsewhere: a lock is tried again later, one thread syncs the log, and another keeps
the search index and the log's size.
"""

import asyncio
import logging
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, TypeVar

from msgspec import Struct

from clawmini.errors import ClawminiError
from clawmini.history import calls, database, importing, runs, schema
from clawmini.history.database import Connection
from clawmini.history.syncing import Syncer
from clawmini.history.upkeep import Upkeep
from clawmini.pacing import pause

log = logging.getLogger(__name__)

T = TypeVar("T")
KEEP_SECONDS = 5.0  # that a reply's end waits for another program's lock
_RETRY_SECONDS = 0.001
_SLOW_RETRY_SECONDS = 0.05  # once a lock has been held for a second
_PRAGMAS = (
    "synchronous = NORMAL",
    "wal_autocheckpoint = 0",
    "temp_store = MEMORY",  # or a savepoint can copy messages to a file outside the workspace
)


class _Write(Struct, eq=False):
    work: Callable[[Connection], Any]
    dry_run: bool
    asked_at: float
    over: asyncio.Future[None]
    is_kept: bool = False  # it waits for the lock without end, even if its caller does not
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
        self._requests, self._shared_at = 0, -inf
        self._inode = os.stat(path).st_ino
        self._writes: list[_Write] = []
        self._committed = asyncio.Event()
        self._syncer = Syncer(database.log_path(path))
        self._upkeep = Upkeep(path)

    def close(self) -> None:
        self._upkeep.stop()
        self.db.execute(f"PRAGMA busy_timeout = {KEEP_SECONDS * 1000:.0f}")
        self._commit_waiting()
        if lost := sum(write.is_kept for write in self._writes):
            log.error("%d reply(s) were not stored: another program has kept %s locked", lost, self.path)
        self._writes = []
        self._syncer.close()
        self.db.close()

    def is_in_place(self) -> bool:
        """Tells whether the file is still there. SQLite goes on writing to one that was deleted."""
        try:
            return os.stat(self.path).st_ino == self._inode and not self._syncer.file_is_deleted()
        except OSError:
            return False

    @contextmanager
    def request(self) -> Iterator[None]:
        """Counts a request as under way. While it is the only one, its writes do not wait for company."""
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            if self._requests:
                self._shared_at = time.monotonic()

    def is_shared(self) -> bool:
        """Tells whether several requests are under way, or were within the last second."""
        return self._requests > 1 or time.monotonic() - self._shared_at < 1

    def read(self, work: Callable[[Connection], T]) -> T:
        try:
            return work(self.db)
        except sqlite3.Error as error:
            raise database.explain(self.path, error) from None

    async def read_in_steps(self, steps: Iterator[bool]) -> None:
        """Runs a long read, which yields True wherever other requests may have their turn."""
        while self.read(lambda _: next(steps, False)):
            await pause()

    async def write(self, work: Callable[[Connection], T], *, dry_run: bool = False) -> T:
        """Commits all of `work` or none. That survives a kill at once, and a power cut after `sync`.

        A dry run is taken back. Cancelling stops only a write that waits for another program's lock.
        Any other is done, and its caller is cancelled at its next wait.
        """
        result: T = await self._result(self._queue(work, dry_run=dry_run))
        return result

    async def keep(self, work: Callable[[Connection], T]) -> T | None:
        """Commits and syncs what cannot be had again, such as a reply. Cancelling does not stop it.

        If another program holds the lock for long, this returns None, and commits once the lock is free.
        """
        result: T | None = await self._result(self._queue(work, is_kept=True))
        await self.sync()
        return result

    def _queue(
        self, work: Callable[[Connection], Any], *, dry_run: bool = False, is_kept: bool = False
    ) -> _Write:
        loop = asyncio.get_running_loop()
        self._writes.append(write := _Write(work, dry_run, time.monotonic(), loop.create_future(), is_kept))
        if len(self._writes) == 1 and self._requests == 1:
            self._commit_waiting()
        elif len(self._writes) == 1:
            loop.call_soon(self._commit_waiting)
        return write

    async def _result(self, write: _Write) -> Any:
        try:
            await write.over
        except asyncio.CancelledError:
            if write in self._writes:
                if not write.is_kept:
                    self._writes.remove(write)
                raise
            _cancel_at_next_wait()
        if write.error:
            raise write.error
        return write.result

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
            self._finish(write)

    def _finish(self, write: _Write) -> None:
        if isinstance(write.error, sqlite3.Error):
            write.error = database.explain(self.path, write.error)
        if not write.over.done():
            write.over.set_result(None)
        elif write.is_kept and write.error:
            log.error("a reply was not stored", exc_info=write.error)
        elif write.is_kept:
            self._syncer.sync()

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
        now, too_late = time.monotonic(), list[_Write]()
        for write in writes:
            waited = now - write.asked_at
            if write.is_kept and waited > KEEP_SECONDS and not write.over.done():
                write.over.set_result(None)
            may_wait = write.is_kept or waited < database.LOCK_WAIT_SECONDS
            (self._writes if may_wait else too_late).append(write)
        if self._writes:
            delay = _RETRY_SECONDS if now - self._writes[0].asked_at < 1 else _SLOW_RETRY_SECONDS
            asyncio.get_running_loop().call_later(delay, self._commit_waiting)
        return too_late
