"""Chats: a name for a conversation and its branches."""

import json
import re
from functools import lru_cache

from clawmini.errors import ClawminiError, suggest
from clawmini.history.database import (
    NOT_BACKGROUND,
    QUIET,
    Connection,
    Record,
    new_uid,
    next_id,
    transaction,
    tuples,
)
from clawmini.names import check_chat_name

SIDE_REQUESTS = "side-requests"  # a client's chat for those that belong to no stored conversation
OWN_CLIENT = "clawmini"  # what filters and totals call the client of own chats


def find(db: Connection, name: str) -> int | None:
    found = db.execute("SELECT id FROM chats WHERE name = ?", (name,)).fetchone()
    return found[0] if found else None


def require(db: Connection, name: str) -> int:
    chat_id = find(db, name)
    if chat_id is None:
        hint = suggest(name, [chat["name"] for chat in latest(db, 200)])
        raise ClawminiError(f'there is no chat named "{name[:120]}"{hint}', 404)
    return chat_id


def named(db: Connection, name: str, client: str | None = None) -> int:
    return find(db, name) or create(db, name, client)


def create(
    db: Connection,
    name: str,
    client: str | None = None,
    session: str | None = None,
    project: str | None = None,
    parent_session: str | None = None,
) -> int:
    """Makes a chat. A name that is taken gets a number."""
    insert = "INSERT INTO chats (name, client, session, project, parent_session) VALUES (?, ?, ?, ?, ?)"
    return db.execute(insert, (free_name(db, name), client, session, project, parent_session)).lastrowid or 0


def create_all(db: Connection, rows: list[tuple[str, str, str, str | None, str | None]]) -> list[int]:
    """Does `create` for each row of its arguments, as a rule in one statement. Returns the ids."""
    numbered = list(enumerate(rows, next_id(db, "chats")))
    # Of a chat's two names the first free one is stored, and the other is ignored.
    tries = [(n, name, *rest) for n, (stem, *rest) in numbered for name in (stem, f"{stem}-{n}")]
    insert = "INSERT OR IGNORE INTO chats (id, name, client, session, project, parent_session) VALUES "
    values = ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(tries))
    if db.execute(insert + values, [value for row in tries for value in row]).rowcount == len(rows):
        return [n for n, _ in numbered]
    db.execute("DELETE FROM chats WHERE id >= ?", (numbered[0][0],))
    return [create(db, *row) for row in rows]


def name_from(client: str, text: str, words: int = 6) -> str:
    """Names a client's chat after the first words of a text."""
    stem = "-".join(re.findall(r"[^\W_]+", text[:200].lower())[:words])[: 8 * words].rstrip("-")
    return f"{client}/{stem or 'untitled'}"


def free_name(db: Connection, stem: str) -> str:
    name, number = stem, 0
    while find(db, name):
        number = (number or db.execute("SELECT max(id) FROM chats").fetchone()[0]) + 1
        name = f"{stem}-{number}"
    return name


def with_session(db: Connection, session: str) -> int | None:
    query = "SELECT id FROM chats WHERE session = ? AND active_at IS NOT NULL ORDER BY id DESC LIMIT 1"
    found = db.execute(query, (session,)).fetchone()
    return found[0] if found else None


def claim(db: Connection, chat_id: int, session: str) -> bool:
    """Gives a chat a session, unless it has one."""
    update = "UPDATE chats SET session = ? WHERE id = ? AND session IS NULL"
    return bool(db.execute(update, (session, chat_id)).rowcount)


def ensure_session(db: Connection, chat_id: int) -> str:
    """Returns a chat's session, for a subagent's chat to name. One that has none is given one."""
    claim(db, chat_id, new_uid())
    return str(db.execute("SELECT session FROM chats WHERE id = ?", (chat_id,)).fetchone()[0])


def parent_session(db: Connection, chat_id: int) -> str:
    return db.execute("SELECT parent_session FROM chats WHERE id = ?", (chat_id,)).fetchone()[0] or ""


def is_own(db: Connection, chat_id: int) -> bool:
    return bool(db.execute("SELECT 1 FROM chats WHERE id = ? AND client IS NULL", (chat_id,)).fetchone())


class _MergedOrder:
    """Puts a merged chat's messages in order, and reads only the new ones while the others stay the same."""

    def __init__(self, db: Connection, chat_id: int) -> None:
        self._db, self._chat_id = db, chat_id
        self._clear()

    def _clear(self) -> None:
        self._ids: list[int] = []
        self._turns: dict[int, tuple[str, int]] = {}  # by message: the time and first id of its turn
        self._through = self._count = self._sum = 0  # the last id read, and the count and sum of them all

    def read(self) -> list[int]:
        query = "SELECT count(*), coalesce(sum(id), 0) FROM messages WHERE chat_id = ? AND id <= ?"
        if tuples(self._db, query, self._chat_id, self._through).fetchone() != (self._count, self._sum):
            self._clear()
        query = f"""
            SELECT id, {NOT_BACKGROUND}, parent_id, 'user' IN (role, display_role),
                coalesce(created_at, stored_at)
            FROM visible_messages WHERE chat_id = ? AND id > ? ORDER BY id
        """
        rows = tuples(self._db, query, self._chat_id, self._through).fetchall()
        turns, new = self._turns, []
        turn = next(reversed(turns.values()), ("", 0))
        for row_id, is_said, parent_id, opens_turn, at in rows:
            self._through, self._count, self._sum = row_id, self._count + 1, self._sum + row_id
            if is_said:
                turn = turns.get(parent_id, turn)
                turn = turns[row_id] = (max(turn[0], at), row_id) if opens_turn else turn
                new.append(row_id)
        if new:
            self._ids = sorted(self._ids + new, key=turns.__getitem__)
        return self._ids


_order_of = lru_cache(maxsize=8)(_MergedOrder)


def merged_order(db: Connection, chat_id: int) -> list[int]:
    """Returns the ids of a chat that went on in two workspaces, and none for any other chat.

    Turns are in the order of their times, but stay whole, and never come before their parent.
    """
    query = "SELECT 1 FROM chats WHERE id = ? AND merged AND id NOT IN deleted_chats"
    return _order_of(db, chat_id).read() if db.execute(query, (chat_id,)).fetchone() else []


def touch(db: Connection, chat_id: int, now: str) -> None:
    update = "UPDATE chats SET active_at = ? WHERE id = ? AND id NOT IN deleted_chats"
    if not db.execute(update, (now, chat_id)).rowcount:
        raise ClawminiError("the chat was deleted")


def rename(db: Connection, old: str, new: str) -> str:
    """Renames a chat, and returns its name. A client's chat keeps the client's name in front."""
    with transaction(db):
        chat_id, prefix = require(db, old), old[: old.find("/") + 1]
        name = prefix + check_chat_name(new.removeprefix(prefix))
        if prefix and prefix + SIDE_REQUESTS in (old, name):
            raise ClawminiError(f'the name "{prefix}{SIDE_REQUESTS}" is kept for side requests')
        if find(db, name) not in (None, chat_id):
            raise ClawminiError(f'there is a chat named "{name}" already')
        db.execute("UPDATE chats SET name = ? WHERE id = ?", (name, chat_id))
        for column in ("chat", "reply_to"):
            db.execute(f"UPDATE reminders SET {column} = ? WHERE {column} = ?", (name, old))
    return name


def clients(db: Connection) -> list[str]:
    query = "SELECT DISTINCT coalesce(client, ?) FROM chats WHERE active_at IS NOT NULL ORDER BY 1"
    return [row[0] for row in db.execute(query, (OWN_CLIENT,))]


def projects(db: Connection) -> list[str]:
    query = (
        "SELECT DISTINCT project FROM chats WHERE project IS NOT NULL AND active_at IS NOT NULL ORDER BY 1"
    )
    return [row[0] for row in db.execute(query)]


def matching(db: Connection, client: str | None, project: str | None) -> list[int] | None:
    """Returns the chats of a client and a project, or None if neither is given.

    A project is a folder's path or its name, and takes in the folders below it.
    """
    if client is None and project is None:
        return None
    if client is not None and client.lower() not in (known := clients(db)):
        names = ", ".join(known[:20]) or "none"
        raise ClawminiError(f'no chat is from a client named "{client[:120]}"; there are: {names}', 404)
    folders = None
    if project is not None:
        part, known = f"/{project.strip('/')}/", projects(db)
        folders = [
            one for one in known if (f"{one}/".startswith(part) if project[:1] == "/" else part in f"{one}/")
        ]
        if not folders:
            hint = suggest(project, [one.rpartition("/")[2] for one in known])
            raise ClawminiError(f'no chat is in a project named "{project[:120]}"{hint}', 404)
    query = """
        SELECT id FROM chats WHERE (?1 IS NULL OR coalesce(client, ?2) = lower(?1))
            AND (?3 IS NULL OR project IN (SELECT value FROM json_each(?3)))
    """
    return [row[0] for row in db.execute(query, (client, OWN_CLIENT, folders and json.dumps(folders)))]


def among(chat_ids: list[int] | None, column: str = "chat_id") -> str:
    """Returns the SQL condition for what `matching` gave."""
    return "1" if chat_ids is None else f"{column} IN (SELECT value FROM json_each('{json.dumps(chat_ids)}'))"


def latest(
    db: Connection, limit: int, chat_ids: list[int] | None = None, since: str | None = None
) -> list[Record]:
    """Lists chats by latest activity, with the start of each last message. A negative limit means all."""
    said = f"""
        SELECT id FROM visible_messages AS m
        WHERE chat_id = chats.id AND {NOT_BACKGROUND} AND role != 'tool' AND content != '' AND NOT {QUIET}
    """
    query = f"""
        SELECT name, client, project, active_at, style,
            (
                SELECT name FROM chats AS parent
                WHERE session = chats.parent_session AND active_at IS NOT NULL ORDER BY id DESC LIMIT 1
            ) AS parent,
            coalesce(substr(content, 1, 200), '') AS last_message
        FROM chats LEFT JOIN messages ON messages.id = iif(
            merged,
            ({said} ORDER BY coalesce(created_at, stored_at) DESC, id DESC LIMIT 1),
            ({said} ORDER BY id DESC LIMIT 1)
        )
        WHERE active_at >= ? AND {among(chat_ids, "+chats.id")} ORDER BY active_at DESC, chats.id DESC LIMIT ?
    """
    return db.execute(query, (since or "", limit)).fetchall()


def idle_since(db: Connection, before: str) -> list[int]:
    return [row[0] for row in db.execute("SELECT id FROM chats WHERE active_at < ?", (before,))]


def uncleared(db: Connection) -> list[int]:
    """Returns the deleted chats whose rows, or words in the search index, are still to be cleared."""
    return [row[0] for row in db.execute("SELECT id FROM deleted_chats JOIN chats USING (id)")]
