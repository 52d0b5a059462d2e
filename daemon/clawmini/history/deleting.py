"""Deletes chats for good: from the tables, the search index, the file's free space and its log."""

import json
from collections.abc import Iterable

from clawmini.history import importing, layouts, search
from clawmini.history.chats import SIDE_REQUESTS
from clawmini.history.database import Connection, Record, transaction

_DOOMED = "chat_id IN (SELECT id FROM temp.doomed)"


def with_side_requests(db: Connection, chat_ids: list[int]) -> list[int]:
    """A client's requests for titles and summaries quote its chats, and do not say which."""
    query = """
        SELECT id FROM chats WHERE name IN (
            SELECT client || '/' || ? FROM chats WHERE id IN (SELECT value FROM json_each(?))
        )
    """
    return sorted({*chat_ids, *(row[0] for row in db.execute(query, (SIDE_REQUESTS, json.dumps(chat_ids))))})


def count_messages(db: Connection, chat_ids: list[int]) -> int:
    query = """
        SELECT count(*) FROM messages WHERE chat_id IN (SELECT value FROM json_each(?)) AND kind != 'prompt'
    """
    return int(db.execute(query, (json.dumps(chat_ids),)).fetchone()[0])


def borrowed(db: Connection, calls: Iterable[Record], owners: str) -> dict[int, Record]:
    """The messages that meet `owners` and that the calls held, each with the first such call."""
    found: dict[int, Record] = {}
    seen: set[range] = set()
    for call in calls:
        for in_base, run in layouts.runs_of(call["layout"]):
            if not in_base and run not in seen:
                seen.add(run)
                query = f"SELECT id FROM messages WHERE id >= ? AND id < ? AND +{owners}"
                for (message_id,) in db.execute(query, (run.start, run.stop)):
                    found.setdefault(message_id, call)
    return found


def delete_chats(db: Connection, path: str, chat_ids: list[int]) -> bool:
    """False if another program's open read keeps old pages in the log for now."""
    with importing.exclusively(db, path):
        with transaction(db):
            db.execute(
                "CREATE TEMP TABLE doomed AS SELECT value AS id FROM json_each(?)", (json.dumps(chat_ids),)
            )
            search.index_next(db)
            _hand_over_to_forks(db)
            search.forget(db, _DOOMED)
            db.execute("DELETE FROM reminders WHERE chat IN (SELECT name FROM chats JOIN doomed USING (id))")
            db.execute(f"DELETE FROM messages WHERE {_DOOMED}")
            db.execute(f"DELETE FROM calls WHERE {_DOOMED}")
            db.execute("DELETE FROM chats WHERE id IN (SELECT id FROM doomed)")
            db.execute("DROP TABLE doomed")
        search.purge(db)
    db.execute("PRAGMA busy_timeout = 2000")  # the daemon cannot write while this waits
    return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _hand_over_to_forks(db: Connection) -> None:
    """A message that another chat still holds is stored anew, under the same id, as that chat's."""
    survivors = db.execute(f"SELECT id, chat_id, layout FROM calls WHERE NOT {_DOOMED} ORDER BY id")
    heirs = borrowed(db, survivors, _DOOMED)
    for message_id, call in heirs.items():
        message = dict(db.execute("SELECT * FROM messages WHERE id = ?", (message_id,)).fetchone())
        message |= {"chat_id": call["chat_id"], "call_id": message["call_id"] and call["id"]}
        db.execute("DELETE FROM messages WHERE id = ?", (message_id,))
        db.execute(f"INSERT INTO messages VALUES ({', '.join('?' * len(message))})", list(message.values()))
