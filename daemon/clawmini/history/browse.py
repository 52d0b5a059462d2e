"""Reads history for people: a page of messages costs the same however many are stored."""

import json
from operator import itemgetter
from typing import NamedTuple

from clawmini.history import layouts, search
from clawmini.history.database import Connection, Record

VIEW_COLUMNS = ("id", "chat", "role", "display_role", "content", "created_at", "local_time", "timezone")
_AT = "coalesce(created_at, stored_at)"
_QUIET = "EXISTS (SELECT 1 FROM marks WHERE message_id = m.id AND mark = 'quiet')"
_COLUMNS = f"""
    m.id, chats.name AS chat, role, display_role, content, created_at,
    datetime(substr(created_at, 1, 19), utc_offset || ' seconds') AS local_time, timezone,
    {_AT} AS at, kind, style, partial, attachments, tool_calls, call_id, parent_id, {_QUIET} AS quiet
"""


class Filter(NamedTuple):
    chat_id: int | None = None
    since: str | None = None
    until: str | None = None
    search: str | None = None
    after_id: int | None = None
    before_id: int | None = None
    quiet: bool = False  # include heartbeats that had nothing to say
    background: bool = False  # include system prompts and client context


def messages(db: Connection, wanted: Filter, limit: int) -> list[Record]:
    """The last `limit` that match, or with `after_id` the first; oldest first.

    A fork shows what it took over, too.
    """
    db.execute("SAVEPOINT reading")  # the index and the messages must be seen at one moment
    try:
        scopes = ["1" if wanted.chat_id is None else "chat_id = :chat_id"]
        if wanted.chat_id is not None and (ids := inherited(db, wanted.chat_id)):
            taken_over = f"m.id IN (SELECT value FROM json_each('{json.dumps(ids)}'))"
            scopes.append(f"{taken_over} AND +chat_id != :chat_id")
        found = [message for scope in scopes for message in _find(db, wanted, scope, limit)]
    finally:
        db.execute("RELEASE reading")
    found.sort(key=itemgetter("id"))
    found = found[-limit:] if wanted.after_id is None else found[:limit]
    # Within a chat the order is that of the conversation, whatever the clock did.
    return found if wanted.chat_id is not None else sorted(found, key=itemgetter("at"))


def inherited(db: Connection, chat_id: int) -> list[int]:
    """The messages of a chat's first request, some of which may belong to another chat."""
    query = "SELECT id FROM visible_calls WHERE chat_id = ? AND NOT side ORDER BY id LIMIT 1"
    first = db.execute(query, (chat_id,)).fetchone()
    return layouts.load(db, first[0]).ids if first else []


def answers_to_directives(db: Connection, after_id: int, through_id: int) -> list[Record]:
    """New replies that nobody is waiting for, and reminders that got none. No quiet heartbeat is one."""
    query = f"""
        SELECT {_COLUMNS} FROM visible_messages AS m CROSS JOIN chats ON chats.id = chat_id
        WHERE m.id > max(?1, ?2 - 1000) AND m.id <= ?2 AND client IS NULL
            AND (role = 'assistant' OR kind = 'log')
            AND api IS NOT NULL AND content != '' AND tool_calls IS NULL AND NOT {_QUIET} AND (
                SELECT kind FROM messages WHERE chat_id = m.chat_id AND id < m.id
                    AND 'user' IN (role, display_role)
                ORDER BY id DESC LIMIT 1
            ) IN ('job', 'reminder', 'chat', 'result')
        ORDER BY m.id
    """
    return db.execute(query, (after_id, through_id)).fetchall()


def newest_id(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM messages").fetchone()[0])


def _find(db: Connection, wanted: Filter, scope: str, limit: int) -> list[Record]:
    query = search.Query.of(wanted.search or "")
    options = {
        f"{_AT} >= :since": wanted.since,
        f"{_AT} < :until": wanted.until,
        "m.id > :after_id": wanted.after_id is not None,
        "m.id < :before_id": wanted.before_id is not None,
        f"NOT {_QUIET}": not wanted.quiet,
        "kind NOT IN ('context', 'prompt')": not wanted.background,
        "has_literals(content)": query.literals,
    }
    where = " AND ".join([scope, *(condition for condition, used in options.items() if used)])
    db.create_function(
        "has_literals", 1, lambda text: all(map(search.fold(text).__contains__, query.literals))
    )

    direction = "DESC" if wanted.after_id is None else "ASC"

    def select(source: str, order: str) -> list[Record]:
        sql = f"""
            SELECT {_COLUMNS} FROM {source} CROSS JOIN chats ON chats.id = chat_id
            WHERE {where} ORDER BY {order} {direction} LIMIT {limit}
        """
        return db.execute(sql, wanted._asdict() | {"match": query.match}).fetchall()

    if not query.match:
        by_id = wanted.chat_id is not None or wanted.after_id is not None
        return select("visible_messages AS m", "m.id" if by_id else f"{_AT} DESC, m.id")
    search.index_the_rest(db)
    hits = "{} (:match) AS hit CROSS JOIN visible_messages AS m ON m.id = hit.rowid"
    return select(hits.format("recent"), "hit.rowid") + select(hits.format("search"), "hit.rowid")
