"""Stores messages, and reads back what a request needs of them."""

import json
from collections.abc import Iterable, Sequence
from itertools import filterfalse

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from clawmini.formats import FORMATS
from clawmini.formats.message import Message
from clawmini.formats.spans import Span, loads
from clawmini.history.chats import merged_order
from clawmini.history.database import (
    BACKGROUND,
    DIRECTIVES,
    NOT_BACKGROUND,
    Connection,
    Record,
    new_uid,
    storable,
)
from clawmini.stamps.moment import Moment
from clawmini.stamps.rules import tells_its_time

# Where a stamp goes that is not on a block of text: after a message of attachments, after a message's last
# tool result, or after a client's context.
END, RESULT, NOTE = "end", "result", "note"

ROW = """
    id, kind, iif(display_role = 'user', 'user', role) AS speaker, parent_id, key, evidence, style, undated,
    stamp_on, date_line, CAST(wire AS BLOB) AS json, created_at, timezone, utc_offset, abbreviation, elapsed
"""
_UNMARKED = "NOT EXISTS (SELECT 1 FROM marks WHERE message_id = m.id AND mark != 'cut')"

# Of a chat's ids from one on. `visible_messages` would take three times as long to list them.
_LISTED = (
    "SELECT json_group_array(id) FROM messages WHERE chat_id = ?1 AND id >= ?2 AND ?1 NOT IN deleted_chats"
)
_LEFT_OUT = """
    SELECT json_group_array(message_id) FROM (
        SELECT message_id FROM marks WHERE mark != 'cut' AND message_id >= ?2
        UNION ALL SELECT id FROM importing CROSS JOIN messages
        WHERE chat_id = ?1 AND id BETWEEN first_message AND last_message
    )
"""


class Stamp(Struct, frozen=True, gc=False, array_like=True):
    """The decision that a message is stamped: where, and with which time. A style gives it its words."""

    on: str  # the digest of a block of text, END, RESULT or NOTE
    moment: Moment
    tells_weekday: bool = False  # it is the day's first, and stands in for a date line that named it


class Row(Struct, frozen=True, gc=False):
    """A stored message, less its text. The last four fields describe it as one request held it."""

    id: int
    kind: str
    role: str  # as a model gets it, so "user" for a directive
    parent_id: int | None = None
    timed: bool = False
    evidence: str | None = None
    style: str | None = None  # of a reply, as is the next
    undated: bool = False
    revised: bool = False  # the last four are not those that it was stored with
    key: bytes | None = None
    digest: int = 0  # of its JSON
    stamps: tuple[Stamp, ...] = ()
    date_line: Span | None = None

    @property
    def is_background(self) -> bool:
        return self.kind in BACKGROUND


def last_said(rows: Sequence[Row | None], end: int) -> Row | None:
    """Returns the last row before an index that is not background."""
    for at in reversed(range(end)):
        if (row := rows[at]) and not row.is_background:
            return row
    return None


def stamp_place(message: Message, moment: Moment) -> str | None:
    """Decides where a person's message gets its stamp. A blank one, or one that tells its time, gets none."""
    if text := message.last_text:
        return None if tells_its_time(message.text, moment) else text.digest
    return END if message.attachments else None


def tool_calls_of(message: Message) -> str | None:
    calls = message.calls
    return json.dumps([{"name": c.name, "arguments": c.text} for c in calls]) if calls else None


def add(
    db: Connection,
    chat_id: int,
    message: Message,
    now: str,
    *,
    row_id: int | None = None,
    api: str | None = None,
    wire: bytes | None = None,
    kind: str = "message",
    parent_id: int | None = None,
    call_id: int | None = None,
    moment: Moment | None = None,
    stamp_on: str | None = None,
    key: bytes | None = None,
    chain: bytes | None = None,
    style: str | None = None,
    undated: bool = False,
    partial: bool = False,
) -> Row:
    """Stores a message. `wire` is its items as they came, with commas between them."""
    role = message.role if kind == "message" else "system"
    display_role = "user" if kind in DIRECTIVES else None
    evidence = message.evidence if key and role != "user" and kind == "message" else None
    added = db.execute(
        """
        INSERT INTO messages (
            created_at, timezone, utc_offset, abbreviation, elapsed,
            id, uid, chat_id, parent_id, call_id, kind, role, display_role, stored_at, stamp_on,
            style, undated, partial, key, chain, evidence, attachments,
            api, tool_calls, content, wire
        ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, CAST(? AS TEXT))
        """,
        (moment or (None,) * 5) + (
            row_id, new_uid(), chat_id, parent_id, call_id, kind, role, display_role, now, stamp_on,
            style, int(undated), int(partial), key, chain, evidence, len(message.attachments),
            api, tool_calls_of(message), storable(message.text), wire and b"[%b]" % wire,
        ),
    )  # fmt: skip
    stamps = (Stamp(stamp_on, moment),) if stamp_on and moment else ()
    return Row(
        added.lastrowid or 0, kind, display_role or role, parent_id, bool(moment), evidence, style, undated,
        False, key, xxh3_64_intdigest(wire or b""), stamps,
    )  # fmt: skip


def reserve_ids(db: Connection, count: int) -> None:
    """Keeps the ids after the last message's from being given out."""
    db.execute("UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'messages'", (count,))


def exists(db: Connection, row_id: int) -> bool:
    return bool(db.execute("SELECT 1 FROM messages WHERE id = ?", (row_id,)).fetchone())


def row_of(record: Record) -> Row:
    """Reads a record that starts with the columns of `ROW`."""
    row_id, kind, role, parent_id, key, evidence, style, undated, stamp_on, line, wire, *when = record[:16]
    stamps = (Stamp(stamp_on, Moment(*when)),) if stamp_on else ()
    start, _, end = (line or "").partition(" ")
    return Row(
        row_id, kind, role, parent_id, bool(when[0]), evidence, style, bool(undated),
        False, key, xxh3_64_intdigest((wire or b"")[1:-1]), stamps, (int(start), int(end)) if line else None,
    )  # fmt: skip


def message_of(record: Record) -> Message:
    """Returns a stored message as a model gets it. A reply that was cut short is only its text."""
    if not record["api"]:
        return Message.saying(record["speaker"], record["content"])
    message = FORMATS[record["api"]].parse(record["json"][1:-1])
    if record["partial"]:
        return Message.saying("assistant", message.text)
    return message.with_role("assistant") if record["speaker"] == "assistant" else message


def rows(db: Connection, ids: Sequence[int]) -> list[Row]:
    """Returns the rows with these ids. One that the user deleted by hand is an empty stand-in."""
    query = f"SELECT {ROW} FROM messages WHERE id IN (SELECT value FROM json_each(?))"
    found = {record[0]: row_of(record) for record in db.execute(query, (json.dumps(ids),))}
    return [found.get(row_id) or Row(row_id, "context", "system") for row_id in ids]


def ancestors(db: Connection, row_id: int | None, most: int) -> list[Row]:
    """Returns a message with those before it in its conversation, oldest first."""
    return rows(db, line_of(db, row_id, most))


def line_of(db: Connection, row_id: int | None, most: int) -> list[int]:
    """Returns the ids of those ancestors."""
    query = """
        WITH RECURSIVE line (id) AS (
            SELECT ? UNION ALL SELECT parent_id FROM messages JOIN line USING (id) LIMIT ?
        ) SELECT id FROM line WHERE id IS NOT NULL
    """
    return [found[0] for found in db.execute(query, (row_id, most))][::-1]


def text_of(db: Connection, row_id: int) -> Record | None:
    query = "SELECT content, tool_calls, partial FROM messages WHERE id = ?"
    found: Record | None = db.execute(query, (row_id,)).fetchone()
    return found


def wire_of(db: Connection, row_id: int) -> tuple[str | None, bytes]:
    """Returns a message's format, and its items as they first came."""
    found = db.execute("SELECT api, CAST(wire AS BLOB) FROM messages WHERE id = ?", (row_id,)).fetchone()
    return (found[0], (found[1] or b"")[1:-1]) if found else (None, b"")


def known_keys(db: Connection, keys: list[bytes], most: int) -> list[int]:
    """Returns the positions of the first few keys that a stored message has."""
    query = """
        WITH RECURSIVE listed (at) AS (SELECT 0 UNION ALL SELECT at + 1 FROM listed LIMIT :count)
        SELECT at FROM listed
        WHERE EXISTS (SELECT 1 FROM visible_messages WHERE key = substr(:keys, at * 8 + 1, 8)) LIMIT :most
    """
    return [
        found[0] for found in db.execute(query, {"keys": b"".join(keys), "count": len(keys), "most": most})
    ]


def with_key(db: Connection, key: bytes) -> Row | None:
    found = db.execute(f"SELECT {ROW} FROM visible_messages WHERE key = ? LIMIT 1", (key,)).fetchone()
    return row_of(found) if found else None


def in_context(db: Connection, chat_id: int, starts: list[int]) -> list[int]:
    """Returns the ids of an own chat's rows in order, less the marked ones.

    They begin at the first of `starts` that the chat has, or after its last `cut` mark if that is later.
    """
    cuts = """
        SELECT message_id FROM marks CROSS JOIN visible_messages ON id = message_id
        WHERE mark = 'cut' AND chat_id = ? AND message_id >= ?
    """
    if order := merged_order(db, chat_id):
        start = next((order.index(row_id) for row_id in starts if row_id in order), 0)
        marked = {cut for (cut,) in db.execute(cuts, (chat_id, 0))}
        if marked:
            start = max([start, *(place for place, row_id in enumerate(order, 1) if row_id in marked)])
        ids, left_out = order[start:], db.execute(_LEFT_OUT, (chat_id, 0)).fetchone()[0]
    else:
        first = starts[0] if starts else 0
        first = max([first, *(cut + 1 for (cut,) in db.execute(cuts, (chat_id, first)))])
        listed, left_out = db.execute(f"SELECT ({_LISTED}), ({_LEFT_OUT})", (chat_id, first)).fetchone()
        ids = sorted(loads(listed))
    return list(filterfalse(set(loads(left_out)).__contains__, ids)) if left_out != "[]" else ids


def with_calls(db: Connection, ids: list[int]) -> list[Record]:
    """Returns those of these messages that are meant for a model, in that order, with each reply's call."""
    query = f"""
        SELECT m.*, provider, model, system_digest, tools_digest, length, input_tokens
        FROM (
            SELECT {ROW}, content, api, partial, call_id FROM messages
            WHERE id IN (SELECT value FROM json_each(?)) AND (role != 'system' OR display_role = 'user')
        ) AS m LEFT JOIN calls ON calls.id = call_id
    """
    found = {record["id"]: record for record in db.execute(query, (json.dumps(ids),))}
    return [found[row_id] for row_id in ids if row_id in found]


def last_id(db: Connection, chat_id: int) -> int | None:
    if order := merged_order(db, chat_id):
        return order[-1]
    query = f"""
        SELECT id FROM visible_messages WHERE chat_id = ? AND {NOT_BACKGROUND} ORDER BY id DESC LIMIT 1
    """
    found = db.execute(query, (chat_id,)).fetchone()
    return found[0] if found else None


def last_stamp(db: Connection, chat_id: int) -> Moment | None:
    """Returns the time of a chat's last stamped message, of those that the model is still shown."""
    query = f"""
        SELECT created_at, timezone, utc_offset, abbreviation, elapsed FROM visible_messages AS m
        WHERE {{}} = ? AND stamp_on IS NOT NULL AND {_UNMARKED} ORDER BY id DESC LIMIT 1
    """
    column, values = (
        ("id", reversed(order)) if (order := merged_order(db, chat_id)) else ("chat_id", [chat_id])
    )
    found = (db.execute(query.format(column), (value,)).fetchone() for value in values)
    return next((Moment(*one) for one in found if one), None)


def last_stamp_before(db: Connection, row_id: int) -> Moment | None:
    """Returns the time of the last stamp in the conversation that leads up to a message."""
    query = """
        WITH RECURSIVE line (id) AS (
            SELECT ? UNION SELECT parent_id FROM messages JOIN line USING (id) WHERE stamp_on IS NULL
        ) SELECT created_at, timezone, utc_offset, abbreviation, elapsed FROM line JOIN messages USING (id)
        WHERE stamp_on IS NOT NULL
    """
    found = db.execute(query, (row_id,)).fetchone()
    return Moment(*found) if found else None


def mark(db: Connection, ids: Iterable[int], why: str) -> None:
    db.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", [(row_id, why) for row_id in ids])


def marks_of(db: Connection, ids: list[int]) -> dict[int, list[str]]:
    query = """
        SELECT message_id, group_concat(mark) FROM marks
        WHERE message_id IN (SELECT value FROM json_each(?)) GROUP BY message_id
    """
    return {row_id: marks.split(",") for row_id, marks in db.execute(query, (json.dumps(ids),))}


def unanswered(db: Connection, chat_id: int) -> int | None:
    """Returns the message that opened an own chat's last turn, unless a whole reply has ended that turn."""
    query = """
        SELECT id, role FROM visible_messages WHERE chat_id = ?
            AND ('user' IN (role, display_role) OR role = 'assistant' AND NOT partial AND tool_calls IS NULL)
        ORDER BY id DESC LIMIT 1
    """
    last = db.execute(query, (chat_id,)).fetchone()
    return last["id"] if last and last["role"] != "assistant" else None


def reopen(db: Connection, chat_id: int) -> Row | None:
    """Puts an unfinished turn back into requests, less the replies that broke off. Returns its opening."""
    opening = unanswered(db, chat_id)
    if opening is None:
        return None
    turn = "SELECT id FROM messages WHERE chat_id = ? AND id >= ?"
    db.execute(f"DELETE FROM marks WHERE mark != 'cut' AND message_id IN ({turn})", (chat_id, opening))
    mark(db, [row[0] for row in db.execute(f"{turn} AND partial", (chat_id, opening))], "unanswered")
    return rows(db, [opening])[0]
