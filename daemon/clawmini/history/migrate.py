"""Applies `migrations/`: after a backup, and all in one transaction."""

import os
from contextlib import closing
from functools import partial
from pathlib import Path

from sqlite_utils import Database, Migrations

from clawmini.history.database import applied_migrations, back_up, connect, is_current, transaction
from clawmini.locks import locked
from clawmini.resources import migration_files


def _run(script: Path, database: Database) -> None:
    database.executescript(script.read_text(encoding="utf-8"))


def migrate(path: str) -> None:
    migrations = Migrations("clawmini")
    for script in map(Path, migration_files()):
        migrations(name=script.stem)(partial(_run, script))  # type: ignore[type-var]
    with locked(f"{path}.migrate.lock"):
        if is_current(path):
            return
        if not os.path.exists(path):
            os.close(os.open(path, os.O_CREAT, 0o600))
        with closing(connect(path, write=True)) as db:
            if applied := applied_migrations(path):
                back_up(db, f"{path}.v{applied}.backup")
            db.row_factory = None
            database = Database(db, execute_plugins=False)
            database.enable_wal()
            with transaction(db):
                migrations.apply(database)
