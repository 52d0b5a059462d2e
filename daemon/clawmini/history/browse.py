"""Reads history for people: a page of messages costs the same however many are stored."""

import json
from collections.abc import Generator
from contextlib import ExitStack, closing
from heapq import merge
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from clawmini.history import layouts, search
from clawmini.history.database import NOT_BACKGROUND, QUIET, Connection, Record

VIEW_COLUMNS = (
    "id",
    "chat",
    "role",
    "display_role",
    "content",
    "created_at",
    "local_time",
    "timezone",
    "client",
    "project",
)
_AT = "coalesce(created_at, stored_at)"
_COLUMNS = f"""
    m.id, chats.name AS chat, role, display_role, content, created_at,
    datetime(substr(created_at, 1, 19), utc_offset || ' seconds') AS local_time, timezone, client, project,
    {_AT} AS at, kind, style, partial, attachments, tool_calls, call_id, parent_id, {QUIET} AS quiet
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
    """Returns the last `limit` that match, oldest first."""
    with closing(_matching(db, wanted, backwards=True)) as found:
        last = list(islice(found, limit))[::-1]
    return last if wanted.chat_id is not None else sorted(last, key=itemgetter("at"))


def every(db: Connection, wanted: Filter) -> Generator[Record, None, None]:
    """Yields all that match, oldest first, one at a time."""
    return _matching(db, wanted, backwards=False)


def _first_request(db: Connection, chat_id: int) -> list[int]:
    """Returns the messages of a chat's first request, some of which may belong to another chat."""
    query = "SELECT id FROM visible_calls WHERE chat_id = ? AND NOT side ORDER BY id LIMIT 1"
    first = db.execute(query, (chat_id,)).fetchone()
    return layouts.load(db, first[0]) if first else []


def answers_to_directives(db: Connection, after_id: int, through_id: int) -> list[Record]:
    """Returns new replies that nobody is waiting for, and reminders that got none."""
    query = f"""
        SELECT {_COLUMNS} FROM visible_messages AS m CROSS JOIN chats ON chats.id = chat_id
        WHERE m.id > max(?1, ?2 - 1000) AND m.id <= ?2 AND client IS NULL
            AND (role = 'assistant' OR kind = 'log')
            AND api IS NOT NULL AND content != '' AND tool_calls IS NULL AND NOT {QUIET} AND (
                SELECT kind FROM messages WHERE chat_id = m.chat_id AND id < m.id
                    AND 'user' IN (role, display_role)
                ORDER BY id DESC LIMIT 1
            ) IN ('job', 'reminder', 'chat', 'result')
        ORDER BY m.id
    """
    return db.execute(query, (after_id, through_id)).fetchall()


def newest_id(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM messages").fetchone()[0])


def _matching(db: Connection, wanted: Filter, *, backwards: bool) -> Generator[Record, None, None]:
    """Yields what matches. Within a chat the order is the conversation's, whatever the clock did."""
    query, direction = search.Query.of(wanted.search or ""), "DESC" if backwards else "ASC"
    db.create_function(
        "has_literals", 1, lambda text: all(map(search.fold(text).__contains__, query.literals))
    )
    with ExitStack() as stack:
        db.execute("BEGIN")  # the index and the messages must be seen at one moment
        stack.callback(db.rollback)
        if query.match:
            search.index_the_rest(db)
            hits = "{} (:match) AS hit CROSS JOIN visible_messages AS m ON m.id = hit.rowid"
            sources, order = [hits.format("recent"), hits.format("search")], "hit.rowid"
        else:
            by_id = wanted.chat_id is not None or wanted.after_id is not None
            sources, order = ["visible_messages AS m"], "m.id" if by_id else f"{_AT} {direction}, m.id"
        selects = [
            f"""
            SELECT {_COLUMNS} FROM {source} CROSS JOIN chats ON chats.id = chat_id
            WHERE {" AND ".join([scope, *_conditions(wanted, query)])} ORDER BY {order} {direction}
            """
            for scope in _scopes(db, wanted.chat_id)
            for source in sources
        ]
        values = wanted._asdict() | {"match": query.match}
        cursors = [stack.enter_context(closing(db.execute(select, values))) for select in selects]
        yield from merge(*cursors, key=itemgetter("id"), reverse=backwards)


def _scopes(db: Connection, chat_id: int | None) -> list[str]:
    """Returns the conditions for a chat's own messages, and for those that it took over as a fork."""
    if chat_id is None:
        return ["1"]
    taken_over = f"m.id IN (SELECT value FROM json_each('{json.dumps(_first_request(db, chat_id))}'))"
    return ["chat_id = :chat_id", f"{taken_over} AND +chat_id != :chat_id"]


def _conditions(wanted: Filter, query: search.Query) -> list[str]:
    options = {
        f"{_AT} >= :since": wanted.since,
        f"{_AT} < :until": wanted.until,
        "m.id > :after_id": wanted.after_id is not None,
        "m.id < :before_id": wanted.before_id is not None,
        f"NOT {QUIET}": not wanted.quiet,
        NOT_BACKGROUND: not wanted.background,
        "kind != 'tools'": True,
        "has_literals(content)": query.literals,
    }
    return [condition for condition, used in options.items() if used]
