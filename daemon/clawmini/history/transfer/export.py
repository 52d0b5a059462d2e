"""Writes history out, with nothing lost."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from clawmini.history.database import Connection, Record
from clawmini.history.layouts import borrowed, runs_of
from clawmini.history.transfer import FORMAT

_ENCODER = json.JSONEncoder(ensure_ascii=False, default=bytes.hex)


def export_lines(db: Connection, chat_id: int | None) -> Iterator[str]:
    """Yields everything, or one chat with the messages that it took over from others."""
    db.execute("SAVEPOINT export")
    yield _line("clawmini", {"format": FORMAT})
    scope = "1" if chat_id is None else f"chats.id = {chat_id:d}"
    chats = f"""
        SELECT name, client, session, project, parent_session, active_at FROM chats
        WHERE {scope} AND active_at IS NOT NULL
    """
    for chat in _dicts(db, chats):
        yield _line("chat", chat)

    calls = f"""
        SELECT name AS chat, calls.* FROM visible_calls AS calls JOIN chats ON chats.id = chat_id
        WHERE {scope} ORDER BY calls.id
    """
    taken_over: dict[int, Record] = {}
    if chat_id is not None:
        for message_id, call in borrowed(db, db.execute(calls)):
            taken_over.setdefault(message_id, call)
    for message in _messages(db, chat_id, taken_over):
        yield _line("message", message)
    for message in _stand_ins(db, db.execute(calls)):
        yield _line("message", message)
    for one in _dicts(db, calls):
        yield _line("call", one | ({"outcome": "interrupted"} if one["outcome"] == "running" else {}))
    yield _line("end", {})
    db.execute("RELEASE export")


def _messages(db: Connection, chat_id: int | None, taken_over: dict[int, Record]) -> Iterator[dict[str, Any]]:
    def wanted(table: str) -> str:
        others = f"SELECT value FROM json_each('{json.dumps(list(taken_over))}')"
        return "1" if chat_id is None else f"({table}.chat_id = {chat_id:d} OR {table}.id IN ({others}))"

    query = f"""
        SELECT name AS chat, m.*,
            (SELECT group_concat(mark) FROM marks WHERE message_id = m.id) AS marks,
            EXISTS (SELECT 1 FROM messages AS p WHERE p.id = m.parent_id AND {wanted("p")}) AS has_parent
        FROM visible_messages AS m CROSS JOIN chats ON chats.id = m.chat_id WHERE {wanted("m")} ORDER BY m.id
    """
    for message in _dicts(db, query):
        if call := taken_over.get(message["id"]):
            message |= {"chat": call["chat"], "call_id": message["call_id"] and call["id"]}
        if not message.pop("has_parent"):
            message["parent_id"] = None
        yield message | {"marks": message["marks"] and message["marks"].split(",")}


def _stand_ins(db: Connection, calls: Iterable[Record]) -> Iterator[dict[str, Any]]:
    """Yields an empty row for each message that a call refers to and the user deleted by hand."""
    query = """
        SELECT value FROM json_each(?) WHERE value IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM messages WHERE id = value)
    """
    done = set()
    for call in calls:
        ids = [row_id for in_base, run in runs_of(call["layout"]) if not in_base for row_id in run]
        for (row_id,) in db.execute(query, (json.dumps([call["last_id"], call["reply_id"], *ids]),)):
            if row_id not in done:
                done.add(row_id)
                row = {"id": row_id, "chat": call["chat"], "uid": f"{call['uid']}-{row_id}", "content": ""}
                yield row | {"kind": "prompt", "role": "system", "stored_at": call["started_at"]}


def _dicts(db: Connection, query: str) -> Iterator[dict[str, Any]]:
    """Yields a query's rows. `dict(row)` would search the names anew for each column."""
    rows = db.execute(query)
    names = [column[0] for column in rows.description]
    return (dict(zip(names, row, strict=True)) for row in rows)


def _line(kind: str, columns: dict[str, Any]) -> str:
    fields = {name: value for name, value in columns.items() if value is not None and name != "chat_id"}
    return _ENCODER.encode({"type": kind} | fields)
