"""The record of each provider call: written before it is sent, and closed once."""

from collections.abc import Callable
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import astuple

from clawmini.formats.reply import Response
from clawmini.history.database import Connection, Record, new_uid, storable

MOST_CANDIDATES = 16
_RECENT_CALLS = 200

Setup = tuple[str, str, bytes]  # a call's format, model and the digest of its system prompt


class Start(Struct):
    """The columns of a call that are known before it is sent."""

    id: int
    chat_id: int
    provider: str
    model: str
    api: str
    style: str
    undated: bool
    side: bool
    started_at: str
    cache_break: str | None
    last_id: int | None
    base_id: int | None
    layout: str
    versions: bytes
    length: int
    request_digest: bytes
    system_digest: bytes
    tools_digest: bytes
    messages_digest: bytes


class Candidate(Struct, frozen=True):
    """An earlier call that a request may go on from."""

    call_id: int
    reply_id: int | None
    last_id: int | None  # the message that it answered
    chat_id: int
    outcome: str
    started_at: str
    api: str
    model: str
    system_digest: bytes
    found_id: int | None = None  # the message by which it was found, and that one's chain
    chain: bytes | None = None


setup_of: Callable[[Candidate], Setup] = attrgetter("api", "model", "system_digest")

_START = f"""
    INSERT INTO calls (uid, outcome, {", ".join(Start.__struct_fields__)})
    VALUES (?, 'running', {", ".join("?" * len(Start.__struct_fields__))})
"""
_SUMMARY = """
    id, chat_id, provider, model, api, style, undated, side, outcome, status, last_id, reply_id,
    error, length, system_digest, tools_digest, messages_digest, versions IS NOT NULL AS is_exact
"""
_CANDIDATE = "last_id, calls.chat_id, outcome, started_at, calls.api, model, system_digest"
_SETUP = "(calls.api, model, system_digest)"
_IS_OPEN = """NOT EXISTS (
    SELECT 1 FROM messages AS next WHERE next.chat_id = m.chat_id AND next.id > m.id AND next.parent_id = m.id
)"""


def start(db: Connection, call: Start) -> None:
    db.execute(_START, (new_uid(), *astuple(call)))


def end(db: Connection, call_id: int, response: Response, reply_id: int | None) -> None:
    reply, error = response.reply, response.error
    update = """
        UPDATE calls SET outcome = ?, status = ?, first_token_ms = ?, duration_ms = ?, response_id = ?,
            reply_id = ?, error = ?, stop_reason = ?, input_tokens = ?, cached_tokens = ?,
            cache_write_tokens = ?, output_tokens = ?, cache_write_1h_tokens = ?
        WHERE id = ?
    """
    values = (response.outcome, response.status, response.first_token_ms, response.duration_ms)
    texts = (storable(reply.response_id or "") or None, reply_id, error and storable(error))
    db.execute(update, (*values, *texts, reply.stop and storable(reply.stop), *astuple(reply.usage), call_id))


def interrupt_running(db: Connection) -> None:
    db.execute("UPDATE calls SET outcome = 'interrupted' WHERE outcome != 'ok' AND outcome = 'running'")


def interrupted(db: Connection) -> list[Record]:
    """Returns the latest calls that were under way when a daemon was killed."""
    query = f"""
        SELECT id, chat_id, started_at, layout, length, messages_digest FROM visible_calls
        WHERE outcome != 'ok' AND outcome = 'interrupted' ORDER BY +id DESC LIMIT {_RECENT_CALLS}
    """
    return db.execute(query).fetchall()


def is_unfinished(db: Connection, call_id: int) -> bool:
    query = "SELECT 1 FROM visible_calls WHERE id = ? AND outcome IN ('running', 'pending')"
    return bool(db.execute(query, (call_id,)).fetchone())


def _newest(db: Connection, condition: str, *values: object, columns: str = _SUMMARY) -> Record | None:
    query = f"SELECT {columns} FROM visible_calls AS calls WHERE {condition} ORDER BY id DESC LIMIT 1"
    found: Record | None = db.execute(query, values).fetchone()
    return found


def with_id(db: Connection, call_id: int) -> Record | None:
    return _newest(db, "id = ?", call_id)


def with_response(db: Connection, response_id: str) -> Record | None:
    return _newest(db, "response_id = ?", storable(response_id))


def last_in(db: Connection, chat_id: int) -> Record | None:
    return _newest(db, "chat_id = ? AND NOT side", chat_id)


def side_since(db: Connection, call: Record) -> Record | None:
    """Returns a side request that was answered after a call, in its chat or in one for side requests."""
    condition = """
        id > ?1 AND side AND +outcome = 'ok'
        AND (+chat_id = ?2 OR (SELECT session FROM chats WHERE id = chat_id) IS NULL)
    """
    return _newest(db, condition, call["id"], call["chat_id"])


def last_replied_by(db: Connection, chat_id: int, provider: str, model: str) -> Record | None:
    condition = "chat_id = ? AND provider = ? AND model = ? AND reply_id IS NOT NULL AND error IS NULL"
    return _newest(db, condition, chat_id, provider, storable(model))


def last_answered(db: Connection, chat_id: int) -> Record | None:
    return _newest(db, "chat_id = ? AND +outcome = 'ok'", chat_id)


def answering(db: Connection, message_id: int) -> Record | None:
    """Returns the last call that could have brought a reply to a message."""
    condition = """
        chat_id = (SELECT chat_id FROM messages WHERE id = ?1) AND last_id = ?1 AND outcome != 'failed'
    """
    return _newest(db, condition, message_id)


def endings(db: Connection, chat_id: int, message_ids: list[int]) -> dict[int, Record]:
    """Returns the last call that ended at each of these messages: with it as the reply, or with none."""
    query = """
        SELECT last_id, reply_id, provider, outcome, status, error, stop_reason, cache_break
        FROM visible_calls
        WHERE chat_id = ?1 AND NOT side AND (last_id BETWEEN ?2 AND ?3 OR reply_id BETWEEN ?2 AND ?3)
        ORDER BY id
    """
    found: dict[int, Record] = {}
    for call in db.execute(query, (chat_id, min(message_ids, default=0), max(message_ids, default=0))):
        if (before := found.get(call["last_id"])) and before["reply_id"] is None:
            del found[call["last_id"]]
        found[call["reply_id"] or call["last_id"]] = call
    return found


def retried(db: Connection, request_digest: bytes, since: str, until: str) -> Record | None:
    """Returns the unanswered call that a request tries again, if its first try lies between two times.

    A client that hung up after part of a reply had what it wanted, and is asking anew.
    """
    condition = """
        request_digest = ?1 AND outcome != 'ok' AND outcome != 'pending' AND started_at <= ?3
        AND coalesce((SELECT stored_at FROM messages WHERE id = last_id), started_at) > ?2
        AND NOT EXISTS (
            SELECT 1 FROM calls AS later WHERE chat_id = calls.chat_id AND id >= calls.id
            AND request_digest = ?1 AND (outcome = 'ok' OR outcome = 'cancelled' AND reply_id IS NOT NULL)
        )
    """
    return _newest(db, condition, request_digest, since, until, columns="id, chat_id")


def _bringing(db: Connection, condition: str, order: str, *values: object) -> list[Candidate]:
    """Finds messages, each with the call that brought it, or the retry of that call that got a reply."""
    query = f"""
        SELECT calls.id, iif(m.style IS NULL, calls.reply_id, m.id), {_CANDIDATE}, m.id, chain
        FROM visible_messages AS m CROSS JOIN calls ON calls.id = iif(m.style IS NULL, coalesce((
            SELECT id FROM calls AS later WHERE later.chat_id = m.chat_id AND later.id >= call_id
            AND later.id < call_id + 1000 AND later.last_id = m.id AND later.outcome = 'ok' LIMIT 1
        ), call_id), call_id)
        WHERE {condition} ORDER BY m.id {order}
    """
    return [Candidate(*record) for record in db.execute(query, values)]


def bringing(db: Connection, column: str, value: object) -> list[Candidate]:
    """Returns the latest calls that brought a message with this key, chain or evidence."""
    return _bringing(db, f"{column} = ?", f"DESC LIMIT {MOST_CANDIDATES}", value)


def twins(db: Connection, chain: bytes, setups: list[Setup]) -> list[Candidate]:
    """Returns the latest calls that brought this chain under one of two setups."""
    condition = f"chain = ? AND {_SETUP} IN (VALUES (?, ?, ?), (?, ?, ?))"
    return _bringing(db, condition, f"DESC LIMIT {MOST_CANDIDATES}", chain, *setups[0], *setups[1])


def first_open(db: Connection, twin: Candidate, since: str) -> list[Candidate]:
    """Returns a call's first twin since a time that nothing has gone on from."""
    condition = f"""
        chain = ? AND {_SETUP} = (?, ?, ?) AND {_IS_OPEN} AND m.id >= (
            SELECT id FROM messages WHERE coalesce(created_at, stored_at) >= ?
            ORDER BY coalesce(created_at, stored_at) LIMIT 1
        )
    """
    return _bringing(db, condition, "LIMIT 1", twin.chain, *setup_of(twin), since)


def latest(db: Connection, chat_id: int, most: int) -> list[Candidate]:
    query = f"""
        SELECT id, reply_id, {_CANDIDATE} FROM visible_calls AS calls
        WHERE chat_id = ? AND NOT side ORDER BY id DESC LIMIT ?
    """
    return [Candidate(*record) for record in db.execute(query, (chat_id, most))]


def latest_of_each_chat(db: Connection, chats: int) -> list[Candidate]:
    """Returns the last few calls of the clients' chats that were last used."""
    query = f"""
        SELECT calls.id, reply_id, {_CANDIDATE}
        FROM (SELECT id, client FROM chats ORDER BY active_at DESC, id DESC LIMIT ?) AS chat
        CROSS JOIN visible_calls AS calls ON calls.id IN (
            SELECT id FROM calls WHERE chat_id = chat.id ORDER BY id DESC LIMIT 2
        ) WHERE client IS NOT NULL AND NOT side ORDER BY calls.id DESC
    """
    return [Candidate(*record) for record in db.execute(query, (chats,))]


def recent_replies(db: Connection, client: str, *, side: bool, since: str = "") -> list[Record]:
    """Returns the replies that a client got among the latest calls, newest first, with their chats."""
    query = f"""
        SELECT calls.chat_id, name, content, tool_calls
        FROM (SELECT * FROM visible_calls ORDER BY id DESC LIMIT {_RECENT_CALLS}) AS calls
        CROSS JOIN chats ON chats.id = calls.chat_id CROSS JOIN messages ON messages.id = reply_id
        WHERE client = ? AND side = ? AND stored_at > ? ORDER BY calls.id DESC
    """
    return db.execute(query, (client, side, since)).fetchall()


def went_on(db: Connection, message_ids: list[int]) -> dict[int, str]:
    """Finds the messages that their chat has gone on from, each with that chat's last use."""
    query = f"""
        SELECT m.id, active_at FROM messages AS m CROSS JOIN chats ON chats.id = chat_id
        WHERE m.id IN (SELECT value FROM json_each(?)) AND NOT {_IS_OPEN}
    """
    return dict(db.execute(query, (str(message_ids),)).fetchall())
