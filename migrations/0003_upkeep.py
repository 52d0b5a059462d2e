"""Lets a deleted chat be hidden at once, and cleared in steps, and prices one-hour cache writes."""

from sqlite_utils import Database

SCRIPT = """
CREATE TABLE deleted_chats (
    id INTEGER PRIMARY KEY -- of a chat that is hidden, until its text has left the file and the log
);

DROP VIEW visible_messages;
CREATE VIEW visible_messages AS SELECT * FROM messages
WHERE NOT EXISTS (SELECT 1 FROM importing WHERE messages.id BETWEEN first_message AND last_message)
    AND NOT EXISTS (SELECT 1 FROM deleted_chats WHERE deleted_chats.id = chat_id);

DROP VIEW visible_calls;
CREATE VIEW visible_calls AS SELECT * FROM calls
WHERE NOT EXISTS (SELECT 1 FROM importing WHERE calls.id BETWEEN first_call AND last_call)
    AND NOT EXISTS (SELECT 1 FROM deleted_chats WHERE deleted_chats.id = chat_id);

-- The search index is merged in steps of its own, or now and then an insert would take twenty times as long.
INSERT INTO search (search, rank) VALUES ('automerge', 0);
INSERT INTO search (search, rank) VALUES ('usermerge', 8);
"""


def migrate(db: Database) -> None:
    db.executescript(SCRIPT)
    db.table("calls").add_column("cache_write_1h_tokens", int)  # those of cache_write_tokens
