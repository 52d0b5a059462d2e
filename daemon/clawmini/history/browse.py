"""Reads history for people: a page of messages costs the same however many are stored."""

import json
from bisect import bisect_left
from collections.abc import Generator
from contextlib import ExitStack, closing
from functools import cache
from heapq import merge
from itertools import islice
from math import inf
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


class Reader:
    """Lists messages along their chats' branches.

    Within a chat the order is the conversation's, whatever the clock did. That is the order of the ids,
    unless the chat went on in two workspaces.
    """

    def __init__(self, db: Connection) -> None:
        self._db, self.branches = db, Branches(db)
        self._places = cache(lambda chat_id: {one: at for at, one in enumerate(merged_order(db, chat_id))})

    def place(self, chat_id: int, row_id: int) -> float:
        """Returns a number that sorts a chat's messages. An id that it lacks comes first, or last if new."""
        if not (places := self._places(chat_id)):
            return row_id
        return places[row_id] if row_id in places else inf if row_id > max(places) else -1

    def last(self, wanted: Filter, limit: int, before: int | None = None) -> list[Record]:
        """Returns the last `limit` that match, or those before a message of the chat, oldest first."""
        with closing(self._matching(wanted, before, backwards=True)) as matching:
            last = list(islice(matching, limit))[::-1]
        return last if wanted.chat_id is not None else sorted(last, key=itemgetter("at"))

    def every(self, wanted: Filter, start: int | None = None) -> Generator[Record, None, None]:
        """Yields all that match, or those from a message of the chat on, oldest first, one at a time."""
        return self._matching(wanted, start, backwards=False)

    def _matching(
        self, wanted: Filter, edge: int | None, *, backwards: bool
    ) -> Generator[Record, None, None]:
        with ExitStack() as stack:
            self._db.execute("BEGIN")  # the branches and the messages must be seen at one moment
            stack.callback(self._db.rollback)
            is_merged = wanted.chat_id is not None and self._places(wanted.chat_id)
            read = self._by_place if is_merged else self._by_index
            for row in stack.enter_context(closing(read(wanted, edge, backwards))):
                chat_id = wanted.chat_id or row["chat_id"]  # a fork's branch, for what it took over
                if wanted.replaced or row["id"] not in self.branches.of(chat_id, wanted.through).hidden:
                    yield row

    def _by_index(self, wanted: Filter, edge: int | None, backwards: bool) -> Generator[Record, None, None]:
        db, direction = self._db, "DESC" if backwards else "ASC"
        by_id = wanted.chat_id is not None or wanted.after_id is not None
        order = f"m.id {direction}" if by_id else f"{_AT} {direction}, m.id {direction}"
        if edge is not None and backwards:
            wanted = wanted._replace(before_id=min(edge, wanted.before_id or edge))
        elif edge is not None:
            wanted = wanted._replace(after_id=max(edge - 1, wanted.after_id or 0))
        conditions = [_among(db, wanted), *_conditions(wanted)]
        with ExitStack() as stack:
            selects = [_select([scope, *conditions], order) for scope in _scopes(db, wanted.chat_id)]
            cursors = [stack.enter_context(closing(db.execute(one, wanted._asdict()))) for one in selects]
            yield from merge(*cursors, key=itemgetter("id"), reverse=backwards)

    def _by_place(self, wanted: Filter, edge: int | None, backwards: bool) -> Generator[Record, None, None]:
        chat_id = wanted.chat_id or 0
        conditions = " AND ".join(["chat_id = :chat_id", among(wanted.among), *_conditions(wanted)])
        found = self._db.execute(f"SELECT id FROM visible_messages AS m WHERE {conditions}", wanted._asdict())
        places = sorted((self._places(chat_id).get(row_id, -1), row_id) for (row_id,) in found)
        if edge is not None:
            split = bisect_left(places, (self.place(chat_id, edge), 0))
            places = places[:split] if backwards else places[split:]
        for _, row_id in reversed(places) if backwards else places:
            yield from filter(None, [message(self._db, row_id)])


def found(db: Connection, wanted: Filter, query: Query) -> Generator[Record, None, None]:
    """Yields the messages that a search finds in any branch, newest first."""
    search.prepare(db, query)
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
            within = among(wanted.among) if _hold_few(db, wanted.among) else None
            for hits in search.newest_first(db, query, condition, wanted._asdict(), ids, within):
                yield from stack.enter_context(closing(db.execute(_LISTED, (str(hits),))))
        else:
            select = _select([*conditions, _among(db, wanted)], f"{_AT} DESC, m.id DESC")
            yield from stack.enter_context(closing(db.execute(select, wanted._asdict())))


def message(db: Connection, row_id: int) -> Record | None:
    one: Record | None = db.execute(_ONE, (row_id,)).fetchone()
    return one


def turn_start(db: Connection, chat_id: int) -> int:
    """Returns the id of the message that a chat's last turn opened with."""
    query = "SELECT max(id) FROM messages WHERE chat_id = ? AND 'user' IN (role, display_role)"
    return db.execute(query, (chat_id,)).fetchone()[0] or 0


def activity(db: Connection, wanted: Filter, limit: int) -> list[Record]:
    """Lists the chats with messages in a period, latest first, and their first and last requests in it."""
    timed = f"printf('%s%016d', {_AT}, m.id)"  # sorts by time, and ends in the id
    asked = f"iif('user' IN (role, display_role), {timed}, NULL)"
    first, last = (f"0 + substr(coalesce({end}({asked}), {end}({timed})), -16)" for end in ("min", "max"))
    recent = f"SELECT id FROM chats WHERE {among(wanted.among, 'id')} ORDER BY active_at DESC LIMIT {limit:d}"
    scope = _among(db, wanted) if wanted.since or wanted.until else f"chat_id IN ({recent})"
    query = f"""
        SELECT name AS chat, client, project, count, began, ended, first, last FROM (
            SELECT chat_id, count(*) AS count, min({_AT}) AS began, max({_AT}) AS ended,
                {first} AS first, {last} AS last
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


def _select(conditions: list[str], order: str) -> str:
    return f"""
        SELECT {_COLUMNS} FROM visible_messages AS m CROSS JOIN chats ON chats.id = chat_id
        WHERE {" AND ".join(conditions)} ORDER BY {order}
    """


_ONE = _select(["m.id = ?", "kind != 'tools'"], "m.id")
_LISTED = f"""
    SELECT {_COLUMNS} FROM json_each(?) CROSS JOIN messages AS m ON m.id = value
    CROSS JOIN chats ON chats.id = chat_id WHERE kind != 'tools'
"""  # in the list's order


def _among(db: Connection, wanted: Filter) -> str:
    """Returns the condition for the wanted chats. It uses their index only if they hold few messages."""
    return among(wanted.among, "chat_id" if _hold_few(db, wanted.among) else "+chat_id")


def _hold_few(db: Connection, chat_ids: list[int] | None) -> bool:
    count = f"SELECT count(*) FROM (SELECT 1 FROM messages WHERE {among(chat_ids)} LIMIT {_FEW})"
    return chat_ids is not None and db.execute(count).fetchone()[0] < _FEW


def _scopes(db: Connection, chat_id: int | None) -> list[str]:
    """Returns the conditions for a chat's own messages, and for those that it took over as a fork."""
    if chat_id is None:
        return ["1"]
    if not (held := _first_request(db, chat_id)):
        return ["chat_id = :chat_id"]
    taken_over = f"m.id IN (SELECT value FROM json_each('{json.dumps(held)}'))"
    return ["chat_id = :chat_id", f"{taken_over} AND +chat_id != :chat_id"]


def _conditions(wanted: Filter) -> list[str]:
    options = {
        f"{_AT} >= :since": wanted.since,
        f"{_AT} < :until": wanted.until,
        "m.id > :after_id": wanted.after_id is not None,
        "m.id < :before_id": wanted.before_id is not None,
        f"NOT {QUIET}": not wanted.quiet,
        NOT_BACKGROUND: not wanted.background,
        "kind != 'tools'": wanted.background,
        "role = :role": wanted.role,
    }
    return [condition for condition, used in options.items() if used]
