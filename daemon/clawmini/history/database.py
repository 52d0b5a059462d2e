"""Connects to the database. This needs only sqlite3, so that commands start quickly."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from clawmini.errors import ClawminiError, Locked

Connection = sqlite3.Connection
Record = sqlite3.Row

# Which messages count as what, for Python and for SQL. In the SQL, a message is `m`.
DIRECTIVES = ("job", "reminder", "chat", "task", "result")  # kinds that act as the user
BACKGROUND = ("context", "prompt", "tools")  # kinds that nobody said; each is stored once for all chats
UNLISTED = ("prompt", "tools")  # background that the `history` view and counts of messages leave out
NOT_BACKGROUND = f"kind NOT IN {BACKGROUND}"
QUIET = "EXISTS (SELECT 1 FROM marks WHERE message_id = m.id AND mark = 'quiet')"
COMPACTED = "the conversation was compacted"  # a call's `cache_break`, as is the next
CUT = "the context was cut"
UNSEEN = bytes(8)  # each digest of a call that is known only from another tool's file

LOCK_WAIT_SECONDS = 30.0
_QUIET_SECONDS = 0.002  # the daemon tries for the lock twice in this time
_LONGEST_GIVING_WAY = 25  # of those

_ADVICE = {
    sqlite3.SQLITE_BUSY: "another program has kept it locked",
    sqlite3.SQLITE_CORRUPT: "it is damaged; restore a backup, or move it away to start afresh",
    sqlite3.SQLITE_NOTADB: "it is not a database; restore a backup, or move it away to start afresh",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk refused a read or a write; it may be full",
    sqlite3.SQLITE_READONLY: "it is read-only",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened; its folder may be read-only",
}


# Python 3.11 binds these types only after failing to find an adapter, which is half the cost of an insert.
sqlite3.register_adapter(type(None), {None: None}.get)
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(bool, int)


def error_code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def explain(path: str, error: sqlite3.Error) -> ClawminiError:
    kind = Locked if error_code(error) == sqlite3.SQLITE_BUSY else ClawminiError
    return kind(f"cannot use {path}: {_ADVICE.get(error_code(error), error)}", 503)


def connect(path: str, *, write: bool = False, wait: float = LOCK_WAIT_SECONDS) -> Connection:
    quoted = path.replace("%", "%25").replace("?", "%3F").replace("#", "%23")
    db = sqlite3.connect(
        f"file:{quoted}?mode={'rw' if write else 'ro'}",
        uri=True,
        timeout=wait,
        isolation_level=None,
        check_same_thread=False,
    )
    db.row_factory = sqlite3.Row
    if write:
        from clawmini.history.query import words

        db.create_function("words", 1, words, deterministic=True)  # for the search index
        # With secure_delete on every writer, no stale copy of a deleted message stays in a page.
        for pragma in ("foreign_keys", "secure_delete", "fullfsync", "checkpoint_fullfsync"):
            db.execute(f"PRAGMA {pragma} = ON")
    return db


class Readers:
    """Lends read-only connections to threads. One that is used again has its statements compiled."""

    def __init__(self, path: str) -> None:
        self._path, self._most_idle = path, 2
        self._idle: list[Connection] = []

    @contextmanager
    def lent(self) -> Iterator[Connection]:
        try:
            try:
                db = self._idle.pop()
            except IndexError:
                db = connect(self._path)
            with ExitStack() as stack:
                stack.callback(db.close)
                yield db
                if len(self._idle) < self._most_idle:
                    stack.pop_all()
                    self._idle.append(db)
        except sqlite3.Error as error:
            raise explain(self._path, error) from None

    def close(self) -> None:
        idle, self._idle, self._most_idle = self._idle, [], 0
        for db in idle:
            db.close()


@contextmanager
def transaction(db: Connection) -> Iterator[None]:
    """Runs a transaction that takes the write lock first, since after a read it could not wait for it."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield


def tuples(db: Connection, query: str, *values: object, **named: object) -> sqlite3.Cursor:
    """Runs a query whose many rows are quicker to read as plain tuples."""
    cursor = db.cursor()
    cursor.row_factory = None
    return cursor.execute(query, named or values)


def data_version(db: Connection) -> int:
    """Returns a number that changes when another connection commits."""
    return int(db.execute("PRAGMA data_version").fetchone()[0])


def give_way(db: Connection) -> None:
    """Between two transactions of a long job, lets the requests that waited for it finish."""
    for _ in range(_LONGEST_GIVING_WAY):
        before = data_version(db)
        time.sleep(_QUIET_SECONDS)
        if data_version(db) == before:
            return


def next_id(db: Connection, table: str) -> int:
    found = db.execute("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)).fetchone()
    return int(found[0] if found else 0) + 1


def new_uid() -> str:
    return os.urandom(12).hex()


def storable(text: str) -> str:
    """Replaces half an emoji, which SQLite cannot hold, by U+FFFD. It stays as it came in `wire`."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def log_path(path: str) -> str:
    """Names the write-ahead log, which lies beside the file that a symbolic link leads to."""
    return f"{os.path.realpath(path)}-wal"


def size(path: str) -> int:
    return sum(os.path.getsize(name) for name in (path, log_path(path)) if os.path.exists(name))


def free_bytes(path: str) -> int:
    disk = os.statvfs(path)
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else 2**62  # some network drives do not say


def back_up(db: Connection, target: str) -> None:
    """Writes a consistent copy, which appears whole or not at all."""
    draft = f"{target}.{os.getpid()}.tmp"
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with closing(connect(draft, write=True)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")  # or a failure leaves the journal behind
            db.backup(copy)
        os.replace(draft, target)
    except sqlite3.Error as error:
        raise explain(target, error) from None
    finally:
        if os.path.exists(draft):
            os.unlink(draft)
