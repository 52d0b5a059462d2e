"""Deletes chats for good. They are hidden at once, and `clearing` then removes them in steps."""

import json
from typing import NamedTuple

from clawmini.history import clearing, importing
from clawmini.history.chats import SIDE_REQUESTS
from clawmini.history.database import UNLISTED, Connection, give_way, new_uid, transaction
from clawmini.times import iso, system_clock

_BATCH_CHATS = 20


def with_side_requests(db: Connection, chat_ids: list[int]) -> list[int]:
    """Adds each client's side requests, which quote its chats and do not say which."""
    query = """
        SELECT id FROM chats WHERE name IN (
            SELECT client || '/' || ? FROM chats WHERE id IN (SELECT value FROM json_each(?))
        )
    """
    return sorted({*chat_ids, *(row[0] for row in db.execute(query, (SIDE_REQUESTS, json.dumps(chat_ids))))})


def with_subagents(db: Connection, chat_id: int) -> list[int]:
    """Adds the chats of a chat's subagents, and of theirs, unless another chat has the same session."""
    query = """
        WITH RECURSIVE family (id, session) AS (
            SELECT id, session FROM chats WHERE id = ?
            UNION SELECT child.id, child.session
            FROM family JOIN chats AS child ON child.parent_session = family.session
            WHERE NOT EXISTS (SELECT 1 FROM chats WHERE session = family.session AND id != family.id)
        ) SELECT id FROM family
    """
    return [row[0] for row in db.execute(query, (chat_id,))] + _own_subagents(db, chat_id)


def _own_subagents(db: Connection, chat_id: int) -> list[int]:
    """Finds an own chat's subagents, which have no session, by the name that each result quotes.

    The task must match too, since an imported chat's results name the chats of another workspace.
    """
    query = """
        WITH results (text) AS (
            SELECT content FROM messages WHERE chat_id = ?1 AND kind = 'result'
            UNION ALL
            SELECT text FROM reminders JOIN chats ON name = chat WHERE chats.id = ?1 AND kind = 'result'
        ), quoted (text) AS (SELECT substr(text, instr(text, '"') + 1) FROM results)
        SELECT id FROM chats WHERE name GLOB '*.subagent-*' AND client IS NULL AND id != ?1
        AND name IN (SELECT substr(text, 1, instr(text, '"') - 1) FROM quoted)
        AND (SELECT content FROM messages WHERE chat_id = chats.id AND kind = 'task') IN (
            SELECT iif(json_valid(arguments), json_extract(arguments, '$.task'), NULL)
            FROM (
                SELECT json_extract(value, '$.arguments') AS arguments
                FROM messages, json_each(tool_calls) WHERE chat_id = ?1
            )
        )
    """
    return [row[0] for row in db.execute(query, (chat_id,))]


def count_messages(db: Connection, chat_ids: list[int]) -> int:
    query = f"""
        SELECT count(*) FROM messages
        WHERE chat_id IN (SELECT value FROM json_each(?)) AND kind NOT IN {UNLISTED}
    """
    return int(db.execute(query, (json.dumps(chat_ids),)).fetchone()[0])


class Deleted(NamedTuple):
    chats: int
    messages: int
    still_in_log: bool  # another program's open read keeps old pages there for now


def delete_chats(db: Connection, path: str, chat_ids: list[int], idle_since: str | None) -> Deleted:
    """Deletes chats. It spares one that wakes meanwhile, if they were chosen for being idle."""
    hidden = []
    db.execute("PRAGMA synchronous = NORMAL")  # or each commit would hold the lock while the disk syncs
    with importing.exclusively(db, path):
        for start in range(0, len(chat_ids), _BATCH_CHATS):
            with transaction(db):
                due = [one for one in chat_ids[start : start + _BATCH_CHATS] if _is_due(db, one, idle_since)]
                for chat_id in with_side_requests(db, due):
                    _hide(db, chat_id)
            hidden += due
            give_way(db)
        messages = count_messages(db, hidden)
        clearing.clear(db, path)
        return Deleted(len(hidden), messages, clearing.is_owed(db))


def _is_due(db: Connection, chat_id: int, idle_since: str | None) -> bool:
    query = "SELECT 1 FROM chats WHERE id = ?1 AND (?2 IS NULL OR active_at < ?2)"
    return bool(db.execute(query, (chat_id, idle_since)).fetchone())


def _hide(db: Connection, chat_id: int) -> None:
    """Hides a chat from every reader, and frees its name and its session."""
    name, session = db.execute("SELECT name, session FROM chats WHERE id = ?", (chat_id,)).fetchone()
    db.execute("DELETE FROM reminders WHERE ? IN (chat, reply_to)", (name,))
    if session:
        importing.note_deletion(db, session, iso(system_clock()))
    update = """
        UPDATE chats SET name = ?, session = NULL, parent_session = NULL, project = NULL, active_at = NULL
        WHERE id = ?
    """
    db.execute(update, (f"deleted/{new_uid()}", chat_id))
    db.execute("INSERT INTO deleted_chats VALUES (?)", (chat_id,))
