"""Runs a user's own query, which may only read."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from clawmini.errors import ClawminiError
from clawmini.history.database import Connection, error_code


def _authorize(action: int, *_: str | None) -> int:
    # The connection is read-only, but ATTACH and VACUUM INTO would still write other files.
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK


def run(db: Connection, query: str) -> Iterator[tuple[Any, ...]]:
    """The names of the columns, then each row."""
    db.set_authorizer(_authorize)
    db.set_progress_handler(lambda: None, 100_000)  # lets Python see Ctrl-C
    try:
        cursor = db.execute(query)
        yield tuple(column[0] for column in cursor.description or ())
        yield from map(tuple, cursor)
    except sqlite3.Error as error:
        if error_code(error) == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        refused = error_code(error) in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_AUTH)
        raise ClawminiError("`sql` only reads" if refused else f"SQL: {error}") from None
