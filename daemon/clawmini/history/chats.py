"""Chats: a name for a conversation and its branches."""

from clawmini.errors import ClawminiError, suggest
from clawmini.history.database import NOT_BACKGROUND, QUIET, Connection, Record, new_uid

SIDE_REQUESTS = "side-requests"  # a client's chat for those that belong to no stored conversation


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


def ensure_session(db: Connection, chat_id: int) -> str:
    """Returns a chat's session, for a subagent's chat to name. One that has none is given one."""
    db.execute("UPDATE chats SET session = ? WHERE id = ? AND session IS NULL", (new_uid(), chat_id))
    return str(db.execute("SELECT session FROM chats WHERE id = ?", (chat_id,)).fetchone()[0])


def parent_session(db: Connection, chat_id: int) -> str:
    return db.execute("SELECT parent_session FROM chats WHERE id = ?", (chat_id,)).fetchone()[0] or ""


def is_own(db: Connection, chat_id: int) -> bool:
    return bool(db.execute("SELECT 1 FROM chats WHERE id = ? AND client IS NULL", (chat_id,)).fetchone())


def touch(db: Connection, chat_id: int, now: str) -> None:
    db.execute("UPDATE chats SET active_at = ? WHERE id = ?", (now, chat_id))


def latest(db: Connection, limit: int) -> list[Record]:
    """Lists chats by latest activity, with the start of each last message. A negative limit means all."""
    query = f"""
        SELECT name, client, active_at, style, coalesce(substr(content, 1, 200), '') AS last_message
        FROM chats LEFT JOIN messages ON messages.id = (
            SELECT id FROM visible_messages AS m
            WHERE chat_id = chats.id AND {NOT_BACKGROUND}
                AND role != 'tool' AND content != '' AND NOT {QUIET}
            ORDER BY id DESC LIMIT 1
        )
        WHERE active_at IS NOT NULL ORDER BY active_at DESC, chats.id DESC LIMIT ?
    """
    return db.execute(query, (limit,)).fetchall()


def idle_since(db: Connection, before: str) -> list[int]:
    return [row[0] for row in db.execute("SELECT id FROM chats WHERE active_at < ?", (before,))]
