"""Opens the database at the current format. `migrations/` is applied after a backup, in one transaction."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from clawmini.errors import ClawminiError
from clawmini.history.database import (
    LOCK_WAIT_SECONDS,
    Connection,
    back_up,
    connect,
    explain,
    free_bytes,
    transaction,
)
from clawmini.locks import locked
from clawmini.resources import migration_files

if TYPE_CHECKING:
    from sqlite_utils import Database


@contextmanager
def opened(
    path: str, *, write: bool = False, before_migrating: Callable[[], None] = lambda: None
) -> Iterator[Connection]:
    """Connects to the database, after making it or bringing it up to date if need be."""
    try:
        if not is_current(path):
            before_migrating()
            migrate(path)
        with closing(connect(path, write=write)) as db:
            if write:
                _set_modes(db, path)
            yield db
    except sqlite3.Error as error:
        raise explain(path, error) from None


def applied_migrations(path: str) -> int:
    if not os.path.exists(path):
        return 0
    try:
        with closing(connect(path)) as db:
            if not db.execute("SELECT 1 FROM sqlite_master WHERE name = '_sqlite_migrations'").fetchone():
                return 0
            query = "SELECT count(*) FROM _sqlite_migrations WHERE migration_set = 'clawmini'"
            return int(db.execute(query).fetchone()[0])
    except sqlite3.Error as error:
        raise explain(path, error) from None


def is_current(path: str) -> bool:
    applied, known = applied_migrations(path), len(migration_files())
    if applied > known:
        raise ClawminiError(f"{path} was written by a newer clawmini; upgrade to open it")
    return applied == known


def migrate(path: str) -> None:
    from sqlite_utils import Database, Migrations

    migrations = Migrations("clawmini")
    for file in migration_files():
        migrations(name=os.path.basename(file).partition(".")[0])(partial(_run, file))  # type: ignore[type-var]
    with locked(f"{path}.migrate.lock"):
        if is_current(path):
            return
        if not os.path.exists(path):
            os.close(os.open(path, os.O_CREAT, 0o600))
        with closing(connect(path, write=True)) as db:
            _set_modes(db, path)
            if applied := applied_migrations(path):
                for stale in backups(path, applied):  # of an upgrade that failed or was killed
                    os.unlink(stale)
                back_up(db, f"{path}.v{applied}.backup")
            db.row_factory = None
            database = Database(db, execute_plugins=False)
            with transaction(db):
                migrations.apply(database)


def backups(path: str, version: int | str = "*") -> list[str]:
    """Lists the copies that upgrades wrote, with those that were left unfinished."""
    from glob import escape, glob

    return sorted(name for end in ("", ".*.tmp") for name in glob(f"{escape(path)}.v{version}.backup{end}"))


def _set_modes(db: Connection, path: str) -> None:
    """Has the file use a write-ahead log and give free space back. An older file, or a copy, may not."""
    if not db.execute("PRAGMA auto_vacuum").fetchone()[0] and _has_room_for_vacuum(db, path):
        try:
            db.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
        except sqlite3.Error as error:
            import logging

            logging.getLogger(__name__).warning("%s; so it cannot shrink yet", explain(path, error))
        db.execute("PRAGMA busy_timeout = 100")  # a reader may stay for long
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log is now as large as the file
        db.execute(f"PRAGMA busy_timeout = {LOCK_WAIT_SECONDS * 1000:.0f}")
    db.execute("PRAGMA journal_mode = WAL")


def _has_room_for_vacuum(db: Connection, path: str) -> bool:
    """Tells whether its two copies fit. Trying would fill the disk for every program, at each command."""
    query = """
        SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size
    """
    return bool(free_bytes(path) >= 2 * db.execute(query).fetchone()[0])


def _run(file: str, database: "Database") -> None:
    import runpy

    if file.endswith(".py"):
        runpy.run_path(file)["migrate"](database)
    else:
        with open(file, encoding="utf-8") as script:
            database.executescript(script.read())
