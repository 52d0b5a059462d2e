"""Work that no request should wait for: the search index, and moving the log into the database."""

import logging
import sqlite3
import threading
from contextlib import closing

from clawmini.history import database, deleting, search

log = logging.getLogger(__name__)

_WRITES_A_ROUND = 200
_PAUSE_SECONDS = 1.0
_LOCK_WAIT_SECONDS = 0.05
_FRAMES_TO_RESTART = 2000


class Upkeep:
    """Sleeps until there is a write, then does a round after a pause or after many more."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._writes = 0
        self._checkpointed: int | None = None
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
            while not self._stopping:
                self._dirty.wait()
                self._urgent.wait(_PAUSE_SECONDS)
                self._dirty.clear()
                self._urgent.clear()
                self._writes = 0
                self._round(db)
                if self._stopping:
                    return

    def _checkpoint(self, db: database.Connection) -> None:
        # Up to SQLite 3.51.2, a checkpoint of a log with nothing new can race with a commit, and lose pages.
        if database.data_version(db) == self._checkpointed:
            return
        _, frames, moved = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        # Under steady writes the log is never found empty, so it needs a moment without them.
        if moved == frames >= _FRAMES_TO_RESTART:
            db.execute("PRAGMA wal_checkpoint(RESTART)")
        self._checkpointed = database.data_version(db)

    def _round(self, db: database.Connection) -> None:
        try:
            deleting.scrub_if_owed(db, self._path)
            self._checkpoint(db)
            # After many more writes, the log's size comes first again.
            while not (self._stopping or self._urgent.is_set()) and search.index_some(db):
                database.give_way(db)
        except sqlite3.Error as error:
            if database.error_code(error) == sqlite3.SQLITE_BUSY:
                self._dirty.set()
            else:
                log.warning("%s", database.explain(self._path, error))
