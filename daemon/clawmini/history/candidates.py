"""Stored messages that a re-sent one might be, newest first."""

from msgspec import Struct

from clawmini.history.database import Connection

MOST = 32


class Candidate(Struct, frozen=True):
    id: int
    chat_id: int
    call_id: int
    outcome: str  # of that call
    started_at: str
    reply_id: int | None


def _find(db: Connection, condition: str, *values: object) -> list[Candidate]:
    query = f"""
        SELECT m.id, m.chat_id, call_id, outcome, started_at, reply_id
        FROM visible_messages AS m JOIN calls ON calls.id = call_id
        WHERE {condition} ORDER BY m.id DESC LIMIT {MOST}
    """
    return [Candidate(*record) for record in db.execute(query, values)]


def with_chain(db: Connection, chain: bytes) -> list[Candidate]:
    return _find(db, "chain = ?", chain)


def with_key(db: Connection, key: bytes | None) -> list[Candidate]:
    return _find(db, "key = ?", key)


def any_with_key(db: Connection, key: bytes | None) -> bool:
    return bool(db.execute("SELECT 1 FROM messages WHERE key = ? LIMIT 1", (key,)).fetchone())


def key_of_item(db: Connection, item_id: str) -> bytes | None:
    found = db.execute("SELECT key FROM visible_messages WHERE item_id = ?", (item_id,)).fetchone()
    return found[0] if found else None


def late_in_chat(db: Connection, key: bytes | None, chat_id: int) -> list[Candidate]:
    late = f"SELECT id FROM messages WHERE chat_id = ? ORDER BY id DESC LIMIT {MOST}"
    return _find(db, f"m.id IN ({late}) AND +key = ?", chat_id, key)


def is_extended(db: Connection, chat_id: int, message_id: int) -> bool:
    """Whether its own chat has gone on from a message. A fork leaves the original free to go on too."""
    query = "SELECT 1 FROM messages WHERE chat_id = ?1 AND id > ?2 AND parent_id = ?2 LIMIT 1"
    return bool(db.execute(query, (chat_id, message_id)).fetchone())
