"""Sets the pace of an import or a deletion: short steps while the daemon is serving, else long ones."""

import time
from datetime import timedelta

from clawmini.history.database import Connection, give_way
from clawmini.times import iso, system_clock

LONG_STEP_SECONDS = 0.05  # between two pauses, in which a first request gets its turn
_BUSY_FOR = timedelta(seconds=1)  # after a request, in which more are expected


class Pace:
    def __init__(self, db: Connection) -> None:
        self.db = db
        self._next_pause = 0.0

    def is_serving(self) -> bool:
        """Tells whether the daemon has just had a request. Commits would not tell: an idle one makes some."""
        now, query = system_clock(), "SELECT 1 FROM chats WHERE active_at BETWEEN ? AND ?"
        return bool(self.db.execute(query, (iso(now - _BUSY_FOR), iso(now + _BUSY_FOR))).fetchone())

    def pause(self) -> None:
        """Between two transactions, lets in the requests that may be waiting."""
        if self.is_serving() or time.monotonic() > self._next_pause:
            give_way(self.db)
            self._next_pause = time.monotonic() + LONG_STEP_SECONDS
