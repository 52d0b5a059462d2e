"""The record of each provider call: written before it is sent, and closed once."""

from msgspec import Struct
from msgspec.structs import astuple

from clawmini.history.database import Connection, Record, new_uid


class Start(Struct):
    id: int
    chat_id: int
    provider: str
    model: str
    api: str
    style: str
    undated: int
    side: int
    started_at: str
    cache_break: str | None
    last_id: int | None
    base_id: int | None
    layout: str
    length: int
    request_digest: bytes
    system_digest: bytes
    tools_digest: bytes
    messages_digest: bytes


class End(Struct):
    outcome: str
    status: int | None
    first_token_ms: float | None
    duration_ms: float
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    response_id: str | None
    reply_id: int | None
    error: str | None


_START = f"""
    INSERT INTO calls (uid, outcome, {", ".join(Start.__struct_fields__)})
    VALUES (?, 'running', {", ".join("?" * len(Start.__struct_fields__))})
"""
_END = f"UPDATE calls SET {', '.join(f'{name} = ?' for name in End.__struct_fields__)} WHERE id = ?"


def start(db: Connection, call: Start) -> None:
    db.execute(_START, (new_uid(), *astuple(call)))


def end(db: Connection, call_id: int, result: End) -> None:
    db.execute(_END, (*astuple(result), call_id))


def interrupt_running(db: Connection) -> None:
    db.execute("UPDATE calls SET outcome = 'interrupted' WHERE outcome != 'ok' AND outcome = 'running'")


def client_of(db: Connection, call_id: int) -> str | None:
    query = "SELECT client FROM calls JOIN chats ON chats.id = chat_id WHERE calls.id = ?"
    found = db.execute(query, (call_id,)).fetchone()
    return found[0] if found else None


def exists(db: Connection, call_id: int) -> bool:
    return bool(db.execute("SELECT 1 FROM calls WHERE id = ?", (call_id,)).fetchone())


def _newest(db: Connection, condition: str, *values: object) -> Record | None:
    query = f"""
        SELECT id, chat_id, provider, model, style, undated, started_at, outcome, status, reply_id, length,
            system_digest, tools_digest, messages_digest
        FROM visible_calls AS calls WHERE {condition} ORDER BY id DESC LIMIT 1
    """
    found: Record | None = db.execute(query, values).fetchone()
    return found


def with_id(db: Connection, call_id: int) -> Record | None:
    return _newest(db, "id = ?", call_id)


def last_in(db: Connection, chat_id: int) -> Record | None:
    return _newest(db, "chat_id = ? AND NOT side", chat_id)


def last_before(db: Connection, chat_id: int, message_id: int) -> Record | None:
    return _newest(db, "chat_id = ? AND last_id < ?", chat_id, message_id)


def last_answered(db: Connection, chat_id: int) -> Record | None:
    return _newest(db, "chat_id = ? AND +outcome = 'ok'", chat_id)


def with_response(db: Connection, response_id: str) -> Record | None:
    return _newest(db, "response_id = ?", response_id)


def answering(db: Connection, message_id: int) -> Record | None:
    """The last call that could have brought a reply to a message."""
    condition = """
        chat_id = (SELECT chat_id FROM messages WHERE id = ?1) AND last_id = ?1 AND outcome != 'failed'
    """
    return _newest(db, condition, message_id)


def unanswered(db: Connection, request_digest: bytes, since: str, until: str) -> Record | None:
    """A recent call with this request that failed or is unfinished, if no later one has answered it."""
    condition = """
        request_digest = ?1 AND outcome != 'ok' AND started_at > ?2 AND started_at <= ?3 AND NOT EXISTS (
            SELECT 1 FROM calls AS later
            WHERE chat_id = calls.chat_id AND id > calls.id AND request_digest = ?1 AND outcome = 'ok'
        )
    """
    return _newest(db, condition, request_digest, since, until)
