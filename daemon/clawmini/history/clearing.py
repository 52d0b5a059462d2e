"""Clears deleted chats, which are hidden already, from the tables, the search index, the file and its log.

Each transaction lasts a few milliseconds, so the daemon's traffic goes on in between. The database alone
says what is left to do, so anyone can go on after a kill.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count

from clawmini.history import chats, search
from clawmini.history.database import Connection, data_version, give_way, transaction
from clawmini.history.forks import Loans
from clawmini.history.wal import WriteAheadLog

Work = Iterator[None]  # yields wherever its transaction may end

_STEP_SECONDS = 0.0015  # and the commit takes about as long again
_SHARED_SECONDS = 0.1  # after another program's write, more are expected for so long
_STEPS_A_CHECKPOINT = 25
_BATCH_BYTES = 2**16
_MERGED_BYTES = 2**14
_FEWEST_ROWS_A_PASS = 500
_PRAGMAS = ("synchronous = NORMAL", "wal_autocheckpoint = 0", "temp_store = MEMORY")
# A turn that was under way may have added a tool's result meanwhile.
_DROP_CHAT = "DELETE FROM chats WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM messages WHERE chat_id = ?1)"


def is_owed(db: Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM deleted_chats").fetchone())


def clear(db: Connection, path: str, pause: Callable[[Connection], None] = give_way) -> None:
    """Does what is owed, under the lock of `importing`. It stays owed while a reader needs the log."""
    log = WriteAheadLog(db, path)

    def in_steps(work: Work) -> None:
        version, shared_until = data_version(db), 0.0
        for number in count(1):
            with transaction(db):
                began = time.monotonic()
                if not any(time.monotonic() > began + _STEP_SECONDS for _ in work):
                    return
            if version != (version := data_version(db)):
                shared_until = time.monotonic() + _SHARED_SECONDS
            if (now := time.monotonic()) < shared_until:
                time.sleep(2 * (now - began))  # so requests have two thirds of the time, on any machine
            pause(db)
            if number % _STEPS_A_CHECKPOINT == 0:
                log.trim()

    while chat_ids := chats.uncleared(db):
        for pragma in _PRAGMAS:
            db.execute(f"PRAGMA {pragma}")
        loans, left = Loans(db), list(chat_ids)
        while left:
            # The index counts a step of its work by what it writes. So that a step is short, a good share
            # of what it reads must stay.
            rows = db.execute("SELECT count(*) FROM messages").fetchone()[0]
            in_steps(_remove(db, left, loans, max(_FEWEST_ROWS_A_PASS, rows * 3 // 4)))
            in_steps(_merge(db, search.purge_some))
        in_steps(_each(db, _DROP_CHAT, chat_ids))
    if (owed := [row[0] for row in db.execute("SELECT id FROM deleted_chats")]) and log.empty():
        in_steps(_each(db, "DELETE FROM deleted_chats WHERE id = ?", owed))


def _remove(db: Connection, chat_ids: list[int], loans: Loans, most: int) -> Work:
    """Removes about so many messages, newest first, and takes each chat that is empty off the list."""
    while chat_ids and most > 0:
        if loans.are_left():
            loans.hand_one_over()
        elif batch := _last(db, "messages", chat_ids[-1], "length(content) + length(coalesce(wire, ''))"):
            search.forget(db, batch)
            most -= db.execute(f"DELETE FROM messages WHERE {batch}").rowcount
        elif batch := _last(db, "calls", chat_ids[-1], "length(coalesce(versions, ''))"):
            db.execute(f"DELETE FROM calls WHERE {batch}")
        else:
            chat_ids.pop()
        yield
        yield from _merge(db, search.merge_some)


def _merge(db: Connection, merge_some: Callable[[Connection, int], bool]) -> Work:
    while merge_some(db, _MERGED_BYTES):
        yield


def _last(db: Connection, table: str, chat_id: int, size: str) -> str | None:
    """Returns the SQL condition for a batch of a chat's last rows, if it has any."""
    rows = f"FROM {table} WHERE chat_id = ? ORDER BY id DESC"
    with closing(db.execute(f"SELECT {size} {rows}", (chat_id,))) as sizes:
        found = search.rows_in_step((length for (length,) in sizes), _BATCH_BYTES)
    first = db.execute(f"SELECT id {rows} LIMIT 1 OFFSET ?", (chat_id, found - 1)).fetchone()
    return first and f"chat_id = {chat_id:d} AND id >= {first[0]:d}"


def _each(db: Connection, statement: str, ids: list[int]) -> Work:
    for row_id in ids:
        db.execute(statement, (row_id,))
        yield
