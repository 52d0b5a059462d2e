"""Stores messages, and reads back what a request needs of them."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from clawmini.history.database import Connection, Record, new_uid, storable
from clawmini.history.kinds import DIRECTIVES
from clawmini.stamps.moment import Moment
from clawmini.stamps.rules import time_to_show
from clawmini.wire import FORMATS
from clawmini.wire.message import Message

_ROW = """
    id, kind, role, display_role, created_at, timezone, utc_offset, abbreviation, elapsed, style, undated,
    key, attachments, CASE WHEN 'user' IN (role, display_role) THEN content ELSE '' END AS stampable
"""


class Row(Struct, frozen=True, gc=False):
    """A stored message, less its text."""

    id: int
    kind: str
    key: bytes | None
    timed: bool
    shown: Moment | None  # what its stamp shows, if it gets one
    style: str | None
    undated: bool


class Draft(Struct):
    """A message to store."""

    message: Message
    api: str
    items: bytes  # as they came, with commas between them
    moment: Moment | None
    kind: str = "message"
    parent_id: int | None = None
    call_id: int | None = None
    key: bytes | None = None
    chain: bytes | None = None
    style: str | None = None
    undated: bool = False
    partial: bool = False


def add(db: Connection, chat_id: int, draft: Draft, now: str) -> Row:
    message, moment = draft.message, draft.moment
    role = message.role if draft.kind == "message" else "system"
    display_role = "user" if draft.kind in DIRECTIVES else None
    content, attachments = storable(message.text), len(message.attachments)
    tool_calls = [{"name": call.name, "arguments": call.text} for call in message.calls]
    item_id = storable(message.id) if draft.style and message.id else None
    added = db.execute(
        """
        INSERT INTO messages (
            created_at, timezone, utc_offset, abbreviation, elapsed,
            uid, chat_id, parent_id, call_id, kind, role, display_role, stored_at,
            style, undated, partial, key, chain, item_id, attachments,
            api, tool_calls, content, wire
        ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, CAST(? AS TEXT))
        """,
        (moment or (None,) * 5) + (
            new_uid(), chat_id, draft.parent_id, draft.call_id, draft.kind, role, display_role, now,
            draft.style, int(draft.undated), int(draft.partial), draft.key, draft.chain, item_id, attachments,
            draft.api, json.dumps(tool_calls) if tool_calls else None, content, b"[%b]" % draft.items,
        ),
    )  # fmt: skip
    shown = time_to_show(role, display_role, content, attachments, moment)
    return Row(added.lastrowid or 0, draft.kind, draft.key, bool(moment), shown, draft.style, draft.undated)


def row_of(record: Record) -> Row:
    """From a record that starts with the columns of `_ROW`."""
    row_id, kind, role, display_role, *when, style, undated, key, attachments, text = record[:14]
    moment = Moment(*when) if when[0] else None
    shown = time_to_show(role, display_role, text, attachments, moment)
    return Row(row_id, kind, key, bool(moment), shown, style, bool(undated))


def message_of(record: Record) -> Message:
    """As a model gets it: a directive speaks as the user, and a reply that was cut short is only its text."""
    if not record["api"]:
        return Message.saying(
            "user" if record["display_role"] == "user" else record["role"], record["content"]
        )
    message = FORMATS[record["api"]].parse(record["wire"][1:-1].encode())
    if record["role"] == "assistant":
        return (
            Message.saying("assistant", message.text) if record["partial"] else message.with_role("assistant")
        )
    return message


def rows(db: Connection, ids: Sequence[int]) -> list[Row]:
    return [row_of(record) for record in _with_ids(db, _ROW, ids)]


def with_text(db: Connection, ids: Sequence[int]) -> list[Record]:
    return _with_ids(db, f"{_ROW}, content, api, wire, partial", ids)


def _with_ids(db: Connection, columns: str, ids: Sequence[int]) -> list[Record]:
    query = f"SELECT {columns} FROM messages WHERE id IN (SELECT value FROM json_each(?))"
    by_id = {record[0]: record for record in db.execute(query, (json.dumps(ids),))}
    return [by_id[row_id] for row_id in ids]


def add_once(db: Connection, chat_id: int, key: bytes, draft: Callable[[], Draft], now: str) -> Row:
    """The background message with this key. The draft is made only if there is none yet."""
    found = db.execute(f"SELECT {_ROW} FROM visible_messages WHERE key = ? LIMIT 1", (key,)).fetchone()
    return row_of(found) if found else add(db, chat_id, replace(draft(), key=key), now)


def in_context(db: Connection, chat_id: int) -> list[Record]:
    """A chat's messages since its last cut, less those that are marked, with the call of each reply."""
    query = f"""
        SELECT m.*, provider, model, system_digest, tools_digest, length, input_tokens, output_tokens
        FROM (
            SELECT {_ROW}, content, api, wire, partial, call_id FROM visible_messages AS m
            WHERE chat_id = :chat AND id > :cut AND (role != 'system' OR display_role = 'user')
                AND NOT EXISTS (SELECT 1 FROM marks WHERE message_id = m.id)
        ) AS m LEFT JOIN calls ON calls.id = call_id ORDER BY m.id
    """
    last_cut = """
        SELECT id FROM visible_messages AS m WHERE chat_id = ?
        AND EXISTS (SELECT 1 FROM marks WHERE message_id = m.id AND mark = 'cut') ORDER BY id DESC LIMIT 1
    """
    cut = db.execute(last_cut, (chat_id,)).fetchone()
    return db.execute(query, {"chat": chat_id, "cut": cut[0] if cut else 0}).fetchall()


def last_id(db: Connection, chat_id: int) -> int | None:
    query = "SELECT id FROM visible_messages WHERE chat_id = ? AND kind != 'prompt' ORDER BY id DESC LIMIT 1"
    found = db.execute(query, (chat_id,)).fetchone()
    return found[0] if found else None


def last_shown(db: Connection, chat_id: int) -> Moment | None:
    """The time of the last stamped message that the model is still shown."""
    query = f"""
        SELECT {_ROW} FROM visible_messages AS m WHERE chat_id = ? AND 'user' IN (role, display_role)
        AND NOT EXISTS (SELECT 1 FROM marks WHERE message_id = m.id AND mark != 'cut') ORDER BY id DESC
    """
    with closing(db.execute(query, (chat_id,))) as records:
        return next(filter(None, (row_of(record).shown for record in records)), None)


def mark(db: Connection, ids: Iterable[int], why: str) -> None:
    db.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", [(row_id, why) for row_id in ids])
