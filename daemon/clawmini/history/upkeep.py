"""Work that no request should wait for: the search index, the log, and deletions that were cut short."""

import logging
import sqlite3
import threading
from contextlib import closing, suppress

from clawmini.history import chats, clearing, database, importing, search
from clawmini.history.database import Connection
from clawmini.history.wal import WriteAheadLog

log = logging.getLogger(__name__)

_WRITES_A_ROUND = 200
_PAUSE_SECONDS = 1.0
_LOOK_SECONDS = 2.0  # for what another program has left to do
_LOCK_WAIT_SECONDS = 0.05


class _Stopping(Exception):
    pass


class Upkeep:
    """Sleeps until there is work, then does a round after a pause or after many more writes."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._writes = 0
        self._problem: str | None = None
        self._stopping = False
        self._dirty = threading.Event()
        self._urgent = threading.Event()
        self._dirty.set()
        self._thread = threading.Thread(target=self._run, name="upkeep", daemon=True)
        self._thread.start()

    def note_writes(self, count: int) -> None:
        before = self._writes
        self._writes += count
        if not before:
            self._dirty.set()
        if before < _WRITES_A_ROUND <= self._writes:
            self._urgent.set()

    def stop(self) -> None:
        self._stopping = True
        self._dirty.set()
        self._urgent.set()
        self._thread.join()

    def _run(self) -> None:
        with closing(database.connect(self._path, write=True, wait=_LOCK_WAIT_SECONDS)) as db:
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA wal_autocheckpoint = 0")
            wal = WriteAheadLog(db, self._path)
            while not self._stopping:
                try:
                    if self._dirty.wait(_LOOK_SECONDS) or wal.needs_trimming() or clearing.is_owed(db):
                        self._round(db, wal)
                except Exception as error:
                    self._note_failure(error)

    def _round(self, db: Connection, wal: WriteAheadLog) -> None:
        self._urgent.wait(_PAUSE_SECONDS)
        self._dirty.clear()
        self._urgent.clear()
        self._writes = 0
        wal.trim()
        if clearing.is_owed(db) and not self._stopping:
            with importing.if_free(self._path) as nobody_is_deleting, suppress(_Stopping):
                if nobody_is_deleting:
                    clearing.clear(db, self._path, self._pause)
        # After many more writes, the log's size comes first again. A deletion keeps the index to itself.
        while not (self._stopping or self._urgent.is_set() or chats.uncleared(db)) and search.index_some(db):
            database.give_way(db)
        self._problem = None

    def _pause(self, db: Connection) -> None:
        if self._stopping:
            raise _Stopping
        database.give_way(db)

    def _note_failure(self, error: Exception) -> None:
        """Logs a failure once, since each round may meet it again."""
        if isinstance(error, sqlite3.Error):
            if database.error_code(error) == sqlite3.SQLITE_BUSY:
                self._dirty.set()
                return
            error = database.explain(self._path, error)
        if str(error) != self._problem:
            log.warning("the database's upkeep failed", exc_info=error)
        self._problem = str(error)
