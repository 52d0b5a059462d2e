"""Opens a table with sqlite-utils, for the ordinary work that no model request waits for."""

from typing import TYPE_CHECKING

from clawmini.history.database import Connection

if TYPE_CHECKING:
    from sqlite_utils.db import Table


def table(db: Connection, name: str) -> "Table":
    # Imported here, as it takes longer than a whole command that only reads.
    from sqlite_utils import Database

    return Database(db, execute_plugins=False, recursive_triggers=False).table(name)
