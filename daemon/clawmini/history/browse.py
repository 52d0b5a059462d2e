"""Reads history for people: a page of messages costs the same however many are stored."""

import json
from collections.abc import Generator
from contextlib import ExitStack, closing
from heapq import merge
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from clawmini.history import layouts, search
from clawmini.history.branches import Branches
from clawmini.history.chats import among, merged_order
from clawmini.history.database import NOT_BACKGROUND, QUIET, Connection, Record
from clawmini.history.query import Query
from clawmini.stamps.strip import strip_stamp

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
    {_AT} AS at, kind, style, partial, attachments, tool_calls, chat_id, call_id, parent_id,
    {QUIET} AS quiet
"""
_FEW = 10_000  # messages, which are sorted faster than they are found among all others


class Filter(NamedTuple):
    chat_id: int | None = None
    since: str | None = None
    until: str | None = None
    among: list[int] | None = None  # chats
    role: str | None = None
    after_id: int | None = None
    before_id: int | None = None
    quiet: bool = False  # include heartbeats that had nothing to say
    background: bool = False  # include system prompts and client context
    replaced: bool = False  # include other branches than the current one
    through: int | None = None  # take the branch with this message in place of the current one


def messages(db: Connection, wanted: Filter, limit: int) -> list[Record]:
    """Returns the last `limit` that match, oldest first."""
    with closing(_matching(db, wanted, backwards=True)) as matching:
        last = list(islice(matching, limit))[::-1]
    return last if wanted.chat_id is not None else sorted(last, key=itemgetter("at"))


def every(db: Connection, wanted: Filter) -> Generator[Record, None, None]:
    """Yields all that match, oldest first, one at a time."""
    return _matching(db, wanted, backwards=False)


def merged(db: Connection, wanted: Filter) -> list[Record]:
    """Returns what matches of a chat that went on in two workspaces, as its model gets it; else nothing."""
    order = [] if wanted.chat_id is None else merged_order(db, wanted.chat_id)
    places = {row_id: place for place, row_id in enumerate(order)}
    return sorted(every(db, wanted), key=lambda row: places.get(row["id"], -1)) if order else []


def found(db: Connection, wanted: Filter, query: Query) -> Generator[Record, None, None]:
    """Yields the messages that a search finds in any branch, newest first."""
    db.create_function("has_literals", 1, query.has_literals)
    conditions = _conditions(wanted) + ["has_literals(content)"] * bool(query.literals)
    with ExitStack() as stack:
        db.execute("BEGIN")  # the index and the messages must be seen at one moment
        stack.callback(db.rollback)
        ids = range((wanted.after_id or 0) + 1, wanted.before_id or newest_id(db) + 1)
        if wanted.chat_id is not None:
            conditions.append(f"({' OR '.join(_scopes(db, wanted.chat_id))})")
            own = "SELECT {}(id) FROM messages WHERE chat_id = ?"
            first, last = (
                db.execute(own.format(end), (wanted.chat_id,)).fetchone()[0] for end in ("min", "max")
            )
            held = [*_first_request(db, wanted.chat_id), first or 0, last or 0]
            ids = range(max(ids.start, min(held)), min(ids.stop, max(held) + 1))
        if any(term.is_indexed for term in query.terms):
            condition = " AND ".join([*conditions, among(wanted.among, "+chat_id")])
            for row_id in search.newest_first(db, query, condition, wanted._asdict(), ids):
                yield from filter(None, [message(db, row_id)])
        else:
            select = _select([*conditions, _among(db, wanted)], f"{_AT} DESC, m.id DESC")
            yield from stack.enter_context(closing(db.execute(select, wanted._asdict())))


def message(db: Connection, row_id: int) -> Record | None:
    one: Record | None = db.execute(_select(["m.id = ?", "kind != 'tools'"], "m.id"), (row_id,)).fetchone()
    return one


def turn_start(db: Connection, chat_id: int) -> int:
    """Returns the id of the message that a chat's last turn opened with."""
    query = "SELECT max(id) FROM messages WHERE chat_id = ? AND 'user' IN (role, display_role)"
    return db.execute(query, (chat_id,)).fetchone()[0] or 0


def activity(db: Connection, wanted: Filter, limit: int) -> list[Record]:
    """Lists the chats with messages in a period, latest first, and their first and last requests in it."""
    asked = "iif('user' IN (role, display_role), m.id, NULL)"
    recent = f"SELECT id FROM chats WHERE {among(wanted.among, 'id')} ORDER BY active_at DESC LIMIT {limit:d}"
    scope = _among(db, wanted) if wanted.since or wanted.until else f"chat_id IN ({recent})"
    query = f"""
        SELECT name AS chat, client, project, count, began, ended, first, last FROM (
            SELECT chat_id, count(*) AS count, min({_AT}) AS began, max({_AT}) AS ended,
                coalesce(min({asked}), min(m.id)) AS first, coalesce(max({asked}), max(m.id)) AS last
            FROM visible_messages AS m WHERE {" AND ".join([scope, *_conditions(wanted)])} GROUP BY +chat_id
        ) JOIN chats ON chats.id = chat_id ORDER BY ended DESC LIMIT {limit:d}
    """
    return db.execute(query, wanted._asdict()).fetchall()


def speaker(message: Record) -> str:
    return str(message["role"] if message["kind"] == "message" else message["kind"])


def body(message: Record) -> str:
    """Returns the text of a message, with a line for whatever else it holds."""
    lines = [strip_stamp(message["content"], message["style"]).strip("\n")]
    lines += [
        f"-> {call['name']}({call['arguments'][:200]})" for call in json.loads(message["tool_calls"] or "[]")
    ]
    lines += [f"({message['attachments']} attached)"] * bool(message["attachments"])
    lines += ["(cut short)"] * message["partial"]
    return "\n".join(filter(None, lines))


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
    direction = "DESC" if backwards else "ASC"
    by_id = wanted.chat_id is not None or wanted.after_id is not None
    order = f"m.id {direction}" if by_id else f"{_AT} {direction}, m.id {direction}"
    with ExitStack() as stack:
        db.execute("BEGIN")  # the branches and the messages must be seen at one moment
        stack.callback(db.rollback)
        conditions = [_among(db, wanted), *_conditions(wanted)]
        selects = [_select([scope, *conditions], order) for scope in _scopes(db, wanted.chat_id)]
        cursors = [stack.enter_context(closing(db.execute(select, wanted._asdict()))) for select in selects]
        rows = merge(*cursors, key=itemgetter("id"), reverse=backwards)
        branches = Branches(db, wanted.through)
        yield from (row for row in rows if wanted.replaced or not branches.is_replaced(row, wanted.chat_id))


def _select(conditions: list[str], order: str) -> str:
    return f"""
        SELECT {_COLUMNS} FROM visible_messages AS m CROSS JOIN chats ON chats.id = chat_id
        WHERE {" AND ".join(conditions)} ORDER BY {order}
    """


def _among(db: Connection, wanted: Filter) -> str:
    """Returns the condition for the wanted chats. It uses their index only if they hold few messages."""
    if wanted.among is None:
        return "1"
    count = f"SELECT count(*) FROM (SELECT 1 FROM messages WHERE {among(wanted.among)} LIMIT {_FEW})"
    return among(wanted.among, "chat_id" if db.execute(count).fetchone()[0] < _FEW else "+chat_id")


def _scopes(db: Connection, chat_id: int | None) -> list[str]:
    """Returns the conditions for a chat's own messages, and for those that it took over as a fork."""
    if chat_id is None:
        return ["1"]
    taken_over = f"m.id IN (SELECT value FROM json_each('{json.dumps(_first_request(db, chat_id))}'))"
    return ["chat_id = :chat_id", f"{taken_over} AND +chat_id != :chat_id"]


def _conditions(wanted: Filter) -> list[str]:
    options = {
        f"{_AT} >= :since": wanted.since,
        f"{_AT} < :until": wanted.until,
        "m.id > :after_id": wanted.after_id is not None,
        "m.id < :before_id": wanted.before_id is not None,
        f"NOT {QUIET}": not wanted.quiet,
        NOT_BACKGROUND: not wanted.background,
        "kind != 'tools'": True,
        "role = :role": wanted.role,
    }
    return [condition for condition, used in options.items() if used]
