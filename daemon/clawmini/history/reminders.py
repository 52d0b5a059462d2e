"""Messages that wait to be delivered."""

from typing import NamedTuple

from clawmini.history.database import Connection, next_id, storable


class Reminder(NamedTuple):
    kind: str
    chat: str
    due_at: str
    text: str
    depth: int = 0
    reply_to: str | None = None
    id: int = 0


def add(db: Connection, reminder: Reminder) -> Reminder:
    insert = "INSERT INTO reminders (kind, chat, due_at, text, depth, reply_to) VALUES (?, ?, ?, ?, ?, ?)"
    reminder = reminder._replace(text=storable(reminder.text))
    return reminder._replace(id=db.execute(insert, reminder[:-1]).lastrowid or 0)


def next_number(db: Connection) -> int:
    return next_id(db, "reminders")


def waiting(db: Connection, due_by: str = "~") -> list[Reminder]:
    query = f"SELECT {', '.join(Reminder._fields)} FROM reminders WHERE due_at <= ? ORDER BY due_at, id"
    return [Reminder(*record) for record in db.execute(query, (due_by,))]


def next_due(db: Connection, after: str) -> str | None:
    due: str | None = db.execute("SELECT min(due_at) FROM reminders WHERE due_at > ?", (after,)).fetchone()[0]
    return due


def reword(db: Connection, reminder_id: int, text: str) -> None:
    db.execute("UPDATE reminders SET text = ? WHERE id = ?", (storable(text), reminder_id))


def take(db: Connection, reminder_id: int) -> bool:
    """False if it was delivered or cancelled before."""
    return bool(db.execute("DELETE FROM reminders WHERE id = ?", (reminder_id,)).rowcount)
