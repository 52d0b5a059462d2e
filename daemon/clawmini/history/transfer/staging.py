"""Imports lines by way of temporary tables, so that memory stays flat and a bad line changes nothing."""

import sqlite3
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import astuple

from clawmini.errors import ClawminiError
from clawmini.history import chats, importing, layouts, search
from clawmini.history.database import NOT_BACKGROUND, UNLISTED, Connection, Record, transaction
from clawmini.history.transfer.lines import IN_HEX, CallLine, ChatLine, MessageLine
from clawmini.history.transfer.reading import Lines, bad_line
from clawmini.history.transfer.repatching import repatch_calls
from clawmini.times import iso

Progress = Callable[[int], None]

_COLUMNS = {"messages": MessageLine.__struct_fields__, "calls": CallLine.__struct_fields__}
_STAGE = {
    table: f"INSERT INTO new_{table} VALUES ({'?, ' * len(names)}?, ?)" for table, names in _COLUMNS.items()
}
_AS_TEXT: dict[str, list[tuple[int, Callable[[Any], str]]]] = {
    table: [
        (place, iso if name.endswith("_at") else ",".join)
        for place, name in enumerate(names)
        if name.endswith(("_at", "marks"))
    ]
    for table, names in _COLUMNS.items()
}
_CHAT_DETAILS = ", ".join(ChatLine.__struct_fields__[2:])
_REFERENCES = {
    "messages": {"parent_id": "messages", "call_id": "calls"},
    "calls": {"last_id": "messages", "reply_id": "messages", "base_id": "calls"},
}
_MERGED = """
    SELECT id FROM chats WHERE client IS NULL AND id IN (SELECT id FROM new_chats) AND EXISTS (
        SELECT 1 FROM messages WHERE chat_id = chats.id AND parent_id IS NOT NULL
        GROUP BY parent_id HAVING count(*) > 1
    )
"""


class Imported(NamedTuple):
    added: int
    known: int  # were there already
    renamed: dict[str, str]  # chats whose name another conversation has here


def import_lines(db: Connection, path: str, lines: Lines, rename: str | None, progress: Progress) -> Imported:
    with importing.exclusively(db, path):
        steps = importing.Steps(db)
        db.execute("PRAGMA temp_store = FILE")
        db.execute("BEGIN")
        with db:
            _stage(db, lines)
            _check_references(db)
            if rename and db.execute("SELECT count(*) FROM new_chats").fetchone()[0] > 1:
                raise ClawminiError("--chat names one chat, but the file holds several; nothing was imported")
        (added, known), (new_calls, _) = (_number(db, table) for table in _COLUMNS)
        new_unlisted, known_unlisted = db.execute(f"""
            SELECT count(*) - count(known), count(known) FROM new_messages JOIN messages_uids USING (uid)
            WHERE kind IN {UNLISTED} AND id = first
        """).fetchone()
        db.execute("PRAGMA synchronous = NORMAL")
        message_ids, call_ids = steps.take_ids(added, new_calls)
        renamed = _find_chats(steps, rename)
        _Copier(db, {"messages": message_ids, "calls": call_ids}, progress).run(steps)
        repatch_calls(steps, call_ids)
        merged = db.execute(_MERGED).fetchall()
        db.execute("PRAGMA synchronous = FULL")
        with transaction(db):
            db.executemany("UPDATE chats SET merged = 1 WHERE id = ?", merged)
            db.execute("""
                UPDATE chats SET active_at = max(
                    coalesce(active_at, ''), (SELECT max(active_at) FROM new_chats WHERE id = chats.id)
                ) WHERE id IN (SELECT id FROM new_chats)
            """)
            importing.show(db)
    return Imported(added - new_unlisted, known - known_unlisted, renamed)


def _stage(db: Connection, lines: Lines) -> None:
    for (table,) in db.execute("SELECT name FROM temp.sqlite_master WHERE type = 'table'").fetchall():
        db.execute(f"DROP TABLE temp.{table}")  # of the file before
    db.execute(f"CREATE TEMP TABLE new_chats (name PRIMARY KEY, active_at, {_CHAT_DETAILS}, id INTEGER)")
    db.execute("CREATE INDEX temp.new_chats_by_id ON new_chats (id)")
    for table, columns in _COLUMNS.items():
        rest = ", ".join(columns[1:])
        db.execute(f"CREATE TEMP TABLE new_{table} (line, size, id INTEGER PRIMARY KEY, {rest})")
    for number, line in lines:
        try:
            if isinstance(line, ChatLine):
                values = (line.name, iso(line.active_at), *astuple(line)[2:])
                db.execute("INSERT OR REPLACE INTO new_chats VALUES (?, ?, ?, ?, ?, ?, NULL)", values)
            elif isinstance(line, MessageLine | CallLine):
                _stage_row(db, number, line)
        except (UnicodeError, OverflowError):
            raise bad_line(number, "it holds a value that cannot be stored") from None
    # A chat.jsonl has no line for its chat.
    db.execute("""
        INSERT OR IGNORE INTO new_chats (name, active_at)
        SELECT chat, max(coalesce(created_at, stored_at)) FROM new_messages GROUP BY chat
    """)


def _stage_row(db: Connection, number: int, line: MessageLine | CallLine) -> None:
    if isinstance(line, MessageLine):
        table, size = "messages", len(line.wire or line.content)
    else:
        table, size = "calls", len(line.layout)
    values = list(astuple(line))
    for place, as_text in _AS_TEXT[table]:
        if values[place] is not None:
            values[place] = as_text(values[place])
    try:
        db.execute(_STAGE[table], (number, size, *values))
    except sqlite3.IntegrityError:
        if not db.execute(
            f"SELECT 1 FROM new_{table} WHERE id = ? AND uid = ?", (line.id, line.uid)
        ).fetchone():
            raise bad_line(number, f"id {line.id} is used twice; import each export by itself") from None


def _check_references(db: Connection) -> None:
    faults = [
        (table, f"{column} NOT IN (SELECT id FROM new_{target})", f"{column} is not in the file")
        for table, references in _REFERENCES.items()
        for column, target in references.items()
    ]
    faults += [
        ("calls", "base_id >= id", "base_id is not an earlier call"),
        ("calls", "chat NOT IN (SELECT name FROM new_chats)", "its chat is not in the file"),
    ]
    for table, condition, why in faults:
        present = f"{condition.split()[0]} IS NOT NULL"
        if bad := db.execute(
            f"SELECT line FROM new_{table} AS new WHERE {present} AND {condition}"
        ).fetchone():
            raise bad_line(bad[0], f"{why}, which may be cut short")
    for number, layout in db.execute("SELECT line, layout FROM new_calls"):
        for in_base, run in layouts.runs_of(layout):
            count = "SELECT count(*) FROM new_messages WHERE id >= ? AND id < ?"
            if not in_base and db.execute(count, (run.start, run.stop)).fetchone()[0] != len(run):
                raise bad_line(number, "layout names a message that is not in the file")


def _number(db: Connection, table: str) -> tuple[int, int]:
    """Gives each uid the id that it has here already, or else its place among the new ones."""
    db.execute(f"CREATE TEMP TABLE {table}_uids (uid PRIMARY KEY, first INTEGER, known) WITHOUT ROWID")
    db.execute(f"INSERT INTO {table}_uids (uid, first) SELECT uid, min(id) FROM new_{table} GROUP BY uid")
    known = db.execute(f"""
        REPLACE INTO {table}_uids (uid, first, known)
        SELECT uid, first, id FROM main.{table} CROSS JOIN {table}_uids USING (uid)
    """).rowcount
    db.execute(f"CREATE TEMP TABLE {table}_order (place INTEGER PRIMARY KEY, first INTEGER UNIQUE)")
    added = db.execute(f"""
        INSERT INTO {table}_order (first) SELECT first FROM {table}_uids WHERE known IS NULL ORDER BY first
    """).rowcount
    return added, known


def _find_chats(steps: importing.Steps, rename: str | None) -> dict[str, str]:
    """Finds or makes each chat that gets something. A new one stays hidden until it is given its time.

    Two conversations are never mixed: a chat is added to only if it holds the start of this one, under
    whatever name. A fork holds that too, but has a session of its own.
    """
    earlier = f"""
        SELECT chats.id FROM new_messages AS new JOIN messages_uids USING (uid)
        CROSS JOIN main.messages ON messages.id = known JOIN chats ON chats.id = messages.chat_id
        WHERE new.id BETWEEN :first AND :last AND new.chat = :name AND new.{NOT_BACKGROUND}
            AND session IS :session
        UNION ALL
        SELECT chat_id FROM new_calls AS new JOIN calls_uids USING (uid)
        CROSS JOIN main.calls ON calls.id = known WHERE new.chat = :name
        LIMIT 1
    """
    query = f"""
        SELECT name, {_CHAT_DETAILS}, first, last FROM new_chats
        LEFT JOIN (
            SELECT chat AS name, min(id) AS first, max(id) AS last FROM new_messages GROUP BY chat
        ) USING (name)
        WHERE name IN (
            SELECT chat FROM messages_order JOIN new_messages ON id = first
            UNION SELECT chat FROM calls_order JOIN new_calls ON id = first
        ) ORDER BY new_chats.rowid
    """
    db, renamed = steps.db, {}

    def place(some: Sequence[tuple[Record, Record | None]]) -> None:
        for chat, found in some:
            wanted = name = rename or chat["name"]
            if not found and chats.find(db, wanted):
                name = renamed[wanted] = chats.free_name(db, f"{wanted}-imported")
            chat_id = found[0] if found else chats.create(db, name, *chat[1:-2])
            db.execute("UPDATE new_chats SET id = ? WHERE name = ?", (chat_id, chat["name"]))

    db.execute("CREATE INDEX temp.new_calls_by_chat ON new_calls (chat)")
    steps.run([(chat, db.execute(earlier, dict(chat)).fetchone()) for chat in db.execute(query)], place)
    return renamed


class _Copier:
    def __init__(self, db: Connection, taken: dict[str, range], progress: Progress) -> None:
        self._db = db
        self._taken = taken
        self._progress = progress
        db.create_function("from_hex", 1, lambda text: text and bytes.fromhex(text))
        db.create_function("renumber", 1, lambda layout: layouts.renumber(layout, self._new_ids))

    def run(self, steps: importing.Steps) -> None:
        steps.run(self._taken["messages"], self._copy_messages, partial(self._sizes, "messages"))
        steps.run(self._taken["calls"], partial(self._copy, "calls"), partial(self._sizes, "calls"))

    def _sizes(self, table: str, ids: Sequence[int]) -> list[int]:
        query = f"SELECT size {self._batch(table)}"
        return [size for (size,) in self._db.execute(query, (ids[0], ids[-1]))]

    def _copy_messages(self, ids: Sequence[int]) -> None:
        first, last = ids[0], ids[-1]
        self._copy("messages", ids)
        search.index_between(self._db, first - 1, last)
        marked = f"SELECT {self._offset('messages')} + place, marks {self._batch('messages')} AND marks != ''"
        for message_id, marks in self._db.execute(marked, (first, last)).fetchall():
            self._db.executemany(
                "INSERT INTO marks VALUES (?, ?)", [(message_id, m) for m in set(marks.split(","))]
            )
        self._progress(last - self._offset("messages"))

    def _copy(self, table: str, ids: Sequence[int]) -> None:
        values = {column: f"new.{column}" for column in _COLUMNS[table] if column not in ("chat", "marks")}
        values |= {column: f"from_hex(new.{column})" for column in IN_HEX if column in values}
        values |= {
            column: f"({self._renumbered(target)} WHERE other.id = new.{column})"
            for column, target in _REFERENCES[table].items()
        }
        values |= {"id": f"{self._offset(table)} + place"}
        values |= {"chat_id": "(SELECT id FROM new_chats WHERE name = new.chat)"}
        values |= {"layout": "renumber(layout)"} if table == "calls" else {}
        insert = f"INSERT INTO main.{table} ({', '.join(values)}) SELECT {', '.join(values.values())}"
        self._db.execute(f"{insert} {self._batch(table)}", (ids[0], ids[-1]))

    def _offset(self, table: str) -> int:
        return self._taken[table].start - 1

    def _batch(self, table: str) -> str:
        return f"""
            FROM {table}_order CROSS JOIN new_{table} AS new ON new.id = first
            WHERE place BETWEEN ? - {self._offset(table)} AND ? - {self._offset(table)}
        """

    def _renumbered(self, table: str) -> str:
        return f"""
            SELECT coalesce(known, {self._offset(table)} + ordered.place) FROM new_{table} AS other
            JOIN {table}_uids USING (uid) LEFT JOIN {table}_order AS ordered USING (first)
        """

    def _new_ids(self, run: range) -> list[int]:
        query = f"{self._renumbered('messages')} WHERE other.id >= ? AND other.id < ? ORDER BY other.id"
        return [row[0] for row in self._db.execute(query, (run.start, run.stop))]
