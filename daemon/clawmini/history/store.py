"""The daemon's connection to the database.

A commit takes microseconds and runs on the event loop. All that can wait happens elsewhere: a lock is
awaited, one thread syncs the log for every exchange that asked since its last sync, and another keeps
the search index and the log's size.
"""

import asyncio
import errno
import fcntl
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, MutableMapping
from queue import SimpleQueue
from typing import Any, TypeVar

from clawmini.errors import ClawminiError
from clawmini.history import calls, database, importing, runs
from clawmini.history.database import Connection
from clawmini.history.layouts import Layouts
from clawmini.history.upkeep import Upkeep

T = TypeVar("T")
_RETRY_SECONDS = 0.001


def _sync_file(descriptor: int) -> None:
    if sys.platform != "darwin":
        os.fdatasync(descriptor)
        return
    try:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # there, fsync stops at the drive's cache
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EINVAL):  # as on a network drive
            raise
        os.fsync(descriptor)


class Store:
    def __init__(self, path: str) -> None:
        self.path = path
        with database.opened(path, write=True) as db:
            importing.clear_abandoned(db, path)
            with database.transaction(db):
                calls.interrupt_running(db)
                runs.interrupt_running(db)
            self.db = database.connect(path, write=True, wait=0)
            for pragma in ("synchronous = NORMAL", "wal_autocheckpoint = 0", "journal_size_limit = 16777216"):
                self.db.execute(f"PRAGMA {pragma}")
        self.layouts = Layouts(self.db)
        # What these hold about a transaction is wrong once it is rolled back.
        self.caches: list[MutableMapping[Any, Any]] = [self.layouts.cache]
        self._inode = os.stat(path).st_ino
        self._log = os.open(f"{path}-wal", os.O_RDWR)
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        os.fsync(folder)  # a synced log is no use if its name is lost
        os.close(folder)
        self._turn_to_wait = asyncio.Lock()
        self._committed = asyncio.Event()
        self._waiting: SimpleQueue[asyncio.Future[None] | None] = SimpleQueue()
        self._syncer = threading.Thread(target=self._sync_forever, name="sync", daemon=True)
        self._syncer.start()
        self._upkeep = Upkeep(path)

    def close(self) -> None:
        self._waiting.put(None)
        self._syncer.join()
        self._upkeep.stop()
        self.db.close()
        os.close(self._log)

    def is_in_place(self) -> bool:
        """SQLite goes on writing to a file that was deleted or replaced."""
        try:
            return os.stat(self.path).st_ino == self._inode and os.fstat(self._log).st_nlink > 0
        except OSError:
            return False

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Runs `work` in a transaction. That survives a kill at once, and a power cut after `sync`."""
        if not self.is_in_place():
            raise ClawminiError(
                f"{self.path} was deleted or replaced under the daemon; run `clawmini up`", 503
            )
        try:
            if self._turn_to_wait.locked() or not self._begin():
                await self._wait_to_begin()
            with self.db:
                result = work(self.db)
        except BaseException as error:
            for cache in self.caches:
                cache.clear()
            if isinstance(error, sqlite3.Error):
                raise database.explain(self.path, error) from None
            raise
        self._upkeep.note_commit()
        self._committed.set()
        return result

    def read(self, work: Callable[[Connection], T]) -> T:
        try:
            return work(self.db)
        except sqlite3.Error as error:
            raise database.explain(self.path, error) from None

    async def rehearse(self, work: Callable[[Connection], T]) -> T:
        """Runs `work`, and takes back what it wrote."""

        def and_undo(db: Connection) -> T:
            result = work(db)
            db.rollback()
            return result

        return await self.write(and_undo)

    async def next_commit(self) -> None:
        self._committed.clear()
        await self._committed.wait()

    async def sync(self) -> None:
        """Returns when all that was committed is on the disk."""
        synced = asyncio.get_running_loop().create_future()
        self._waiting.put(synced)
        await synced

    def _begin(self, *, last_try: bool = False) -> bool:
        try:
            self.db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if last_try or database.error_code(error) != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True

    async def _wait_to_begin(self) -> None:
        deadline = time.monotonic() + database.LOCK_WAIT_SECONDS
        async with self._turn_to_wait:  # one writer polls, and the others queue behind it
            while not self._begin(last_try=time.monotonic() > deadline):
                await asyncio.sleep(_RETRY_SECONDS)

    def _sync_forever(self) -> None:
        while True:
            batch = [self._waiting.get()]
            batch += [self._waiting.get() for _ in range(self._waiting.qsize())]
            failure = None
            try:
                _sync_file(self._log)
            except OSError as error:
                failure = f"cannot sync {self.path}: {error.strerror}"
            if waiting := [future for future in batch if future]:
                waiting[0].get_loop().call_soon_threadsafe(_wake, waiting, failure)
            if None in batch:
                return


def _wake(waiting: list[asyncio.Future[None]], failure: str | None) -> None:
    for future in waiting:
        if future.done():
            continue
        if failure:
            future.set_exception(ClawminiError(failure, 503))
        else:
            future.set_result(None)
