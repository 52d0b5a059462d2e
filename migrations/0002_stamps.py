"""Stores each message's stamp decision, and lets a call record exactly what it sent."""

from sqlite_utils import Database

from clawmini.history import format1

COLUMNS = {
    "chats": {
        "project": str,  # the folder that the client works in
        "parent_session": str,  # of a subagent's chat: the session that started it
        "merged": int,  # of an own chat: it went on in two workspaces, so its ids are not in its order
    },
    "messages": {
        "stamp_on": str,  # NULL for no stamp; else the digest of a block of text, 'end' or 'result'
        "date_line": str,  # where a line with the date lies in the message's JSON, as START END
    },
    "calls": {
        "cache_write_tokens": int,
        "stop_reason": str,  # in the provider's word
        "versions": bytes,  # how the request's messages differed from the stored ones; NULL if unknown
    },
}

SCRIPT = """
ALTER TABLE messages RENAME COLUMN item_id TO evidence;

DROP TRIGGER messages_never_change;
UPDATE messages SET stamp_on = stamp_on(
    content, attachments, api, wire, created_at, timezone, utc_offset, abbreviation
) WHERE 'user' IN (role, display_role) AND created_at IS NOT NULL;
UPDATE messages SET date_line = date_line(wire) WHERE kind = 'context' AND date_line(wire) IS NOT NULL;
UPDATE messages SET evidence = evidence(api, wire)
WHERE role = 'assistant' AND key IS NOT NULL AND instr(wire, '"signature"');
CREATE TRIGGER messages_never_change BEFORE UPDATE ON messages
BEGIN
    SELECT RAISE(ABORT, 'a stored message is never updated');
END;

CREATE INDEX messages_by_parent ON messages (chat_id, parent_id) WHERE parent_id IS NOT NULL;

CREATE TABLE search_blocks (
    block INTEGER PRIMARY KEY, -- of 1,024 message ids
    latest TEXT NOT NULL       -- no message in it is later
);
INSERT INTO search_blocks SELECT id / 1024, max(coalesce(created_at, stored_at)) FROM messages GROUP BY 1;

CREATE TABLE deleted_sessions (
    digest BLOB PRIMARY KEY, -- of a client's id for a deleted chat
    deleted_at TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE imported_files (
    version BLOB PRIMARY KEY -- a digest of another tool's file's path, size and times
) WITHOUT ROWID;

DROP TRIGGER calls_end_once;
CREATE TRIGGER calls_end_once BEFORE UPDATE ON calls WHEN OLD.outcome NOT IN ('running', 'pending')
BEGIN
    SELECT RAISE(ABORT, 'a finished call is never updated');
END;
"""

HISTORY = """
SELECT
    messages.id,
    chats.name AS chat,
    role,
    display_role,
    content,
    created_at,
    datetime(substr(created_at, 1, 19), utc_offset || ' seconds') AS local_time,
    timezone,
    client,
    project
FROM visible_messages AS messages
JOIN chats ON chats.id = chat_id
WHERE kind NOT IN ('prompt', 'tools')
"""


def migrate(db: Database) -> None:
    for table, columns in COLUMNS.items():
        for name, kind in columns.items():
            db.table(table).add_column(name, kind)
    for function in (format1.stamp_on, format1.date_line, format1.evidence):
        db.register_function(function, deterministic=True)
    db.executescript(SCRIPT)
    db.create_view("history", HISTORY.strip(), replace=True)
    db.table("unstamped").create(
        {"client": str, "reason": str, "requests": int, "last_at": str},
        pk=("client", "reason"),
        not_null=("requests", "last_at"),
    )
