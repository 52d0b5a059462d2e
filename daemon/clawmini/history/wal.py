"""Moves SQLite's write-ahead log into the database, and keeps its file small, without holding up a write."""

import os

from clawmini.history.database import Connection, give_way, log_path

_FRAMES_TO_RESTART = 2000
_KEPT_BYTES = 16 * 2**20  # a commit is synced faster if it need not make the file longer
_SHRINK_BYTES = 4 * 2**20  # that the system frees in about a millisecond
_READER_WAIT_MS = 2  # nobody can write during this wait
_TRIES = 10


class WriteAheadLog:
    def __init__(self, db: Connection, path: str) -> None:
        self._db, self._path = db, log_path(path)
        self._frames = self._moved = 0

    def needs_trimming(self) -> bool:
        """Tells whether a reader has kept the last `trim` from doing all of its work."""
        return self._moved < self._frames or self._size() > _KEPT_BYTES

    def trim(self) -> None:
        # Under steady writes the log is never found empty, so it needs a moment without them.
        if self._insist("PASSIVE") and (self._frames >= _FRAMES_TO_RESTART or self._size() > _KEPT_BYTES):
            self._shrink(_KEPT_BYTES)

    def empty(self) -> bool:
        """Leaves nothing in the log. Returns False if another program's open read still needs it."""
        return self._insist("PASSIVE") and self._shrink(_SHRINK_BYTES) and self._insist("TRUNCATE")

    def _size(self) -> int:
        return os.path.getsize(self._path)

    def _shrink(self, size: int) -> bool:
        """Starts the log anew until its file is that small. The first commit of each start cuts it."""
        for limit in [*range(self._size() - _SHRINK_BYTES, size, -_SHRINK_BYTES), size]:
            self._db.execute(f"PRAGMA journal_size_limit = {limit}")
            if is_restarted := self._insist("RESTART"):
                self._commit_nothing()
            self._db.execute("PRAGMA journal_size_limit = -1")
            if not is_restarted:
                return False
            give_way(self._db)
        return True

    def _insist(self, mode: str) -> bool:
        """Tries a checkpoint a few times, since a short read or write can be in its way."""
        for _ in range(_TRIES):
            if self._checkpoint(mode):
                return True
            give_way(self._db)
        return False

    def _checkpoint(self, mode: str) -> bool:
        db = self._db
        # Up to SQLite 3.51.2, a checkpoint of a log with nothing new can race with a commit, and lose pages.
        if self._moved == self._frames:
            self._commit_nothing()
        timeout = db.execute("PRAGMA busy_timeout").fetchone()[0]
        db.execute(f"PRAGMA busy_timeout = {_READER_WAIT_MS}")
        try:
            is_busy, self._frames, self._moved = db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
        finally:
            db.execute(f"PRAGMA busy_timeout = {timeout}")
        return not is_busy and self._moved == self._frames

    def _commit_nothing(self) -> None:
        """Adds one unchanged page to the log."""
        self._db.execute("PRAGMA user_version = 0")
