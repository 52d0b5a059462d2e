-- Generated from migrations/ by schema/generate.py.

CREATE TABLE chats (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    client TEXT,   -- the program that holds it; NULL for the daemon's own
    session TEXT,  -- that program's id for it
    active_at TEXT -- NULL until it has a message
, "project" TEXT, "parent_session" TEXT, "merged" INTEGER);

CREATE INDEX chats_by_activity ON chats (active_at);

CREATE INDEX chats_by_session ON chats (session) WHERE session IS NOT NULL;

CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL,  -- the same in every workspace that it is imported into
    chat_id INTEGER NOT NULL REFERENCES chats (id),
    parent_id INTEGER,  -- the message before it; a conversation branches where two share one
    call_id INTEGER,    -- the call that brought it, in its request or as its reply
    kind TEXT NOT NULL, -- message, job, reminder, chat, task, result, context, prompt or log
    role TEXT NOT NULL CHECK (role IN ('user', 'assistant', 'system', 'tool')),
    display_role TEXT,
    created_at TEXT,    -- NULL if its time is unknown, as are the next four
    timezone TEXT,
    utc_offset INTEGER, -- seconds
    abbreviation TEXT,
    elapsed INTEGER,    -- seconds since the previous stamped message
    stored_at TEXT NOT NULL,
    style TEXT,         -- of a reply: the style of the request that it answers
    undated INTEGER NOT NULL DEFAULT 0, -- of a reply: that request's date line was left out
    partial INTEGER NOT NULL DEFAULT 0, -- of a reply: it was cut short
    key BLOB,           -- a digest of what a client keeps when it sends the message again
    chain BLOB,         -- a digest of the conversation up to here
    evidence TEXT,       -- of a reply: the provider's id for it, by which a client can refer to it
    attachments INTEGER NOT NULL DEFAULT 0,
    api TEXT,           -- the format of wire
    tool_calls TEXT,    -- JSON: [{"name": ..., "arguments": ...}]
    content TEXT NOT NULL,
    wire TEXT           -- JSON: a list of the message's items, as they came
, "stamp_on" TEXT, "date_line" TEXT);

CREATE INDEX messages_by_chat ON messages (chat_id);

CREATE INDEX messages_by_time ON messages (coalesce(created_at, stored_at));

CREATE INDEX messages_by_key ON messages (key) WHERE key IS NOT NULL;

CREATE INDEX messages_by_chain ON messages (chain) WHERE chain IS NOT NULL;

CREATE INDEX messages_by_item ON messages (evidence) WHERE evidence IS NOT NULL;

CREATE TABLE marks (
    message_id INTEGER NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
    mark TEXT NOT NULL CHECK (mark IN ('refused', 'unanswered', 'quiet', 'cut')), -- cut: and all before
    PRIMARY KEY (message_id, mark)
) WITHOUT ROWID;

CREATE TABLE calls (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL,
    chat_id INTEGER NOT NULL REFERENCES chats (id),
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    api TEXT NOT NULL,
    style TEXT NOT NULL,      -- off, default, weekday, reminder or a template
    undated INTEGER NOT NULL, -- the system prompt's date line was left out
    side INTEGER NOT NULL,    -- a client asked for a title or a summary
    started_at TEXT NOT NULL,
    outcome TEXT NOT NULL,    -- running, ok, failed, cut, cancelled or interrupted
    status INTEGER,           -- HTTP
    first_token_ms REAL,
    duration_ms REAL,
    input_tokens INTEGER,     -- cached ones included
    cached_tokens INTEGER,
    output_tokens INTEGER,
    cache_break TEXT,         -- why the request did not extend the chat's one before
    response_id TEXT,         -- the provider's, for previous_response_id
    last_id INTEGER,          -- the message that it answers
    reply_id INTEGER,
    base_id INTEGER,          -- the call that layout refers to
    length INTEGER NOT NULL,  -- messages after the system prompt
    request_digest BLOB NOT NULL,
    system_digest BLOB NOT NULL,
    tools_digest BLOB NOT NULL,
    messages_digest BLOB NOT NULL,
    error TEXT,
    layout TEXT NOT NULL      -- the request's messages: ID+COUNT, or @POSITION+COUNT in the base call's
, "cache_write_tokens" INTEGER, "stop_reason" TEXT, "versions" BLOB, "cache_write_1h_tokens" INTEGER);

CREATE INDEX calls_by_chat ON calls (chat_id);

CREATE INDEX calls_not_ok ON calls (request_digest) WHERE outcome != 'ok';

CREATE INDEX calls_by_response ON calls (response_id) WHERE response_id IS NOT NULL;

CREATE TABLE importing (
    first_message INTEGER NOT NULL,
    last_message INTEGER NOT NULL,
    first_call INTEGER NOT NULL,
    last_call INTEGER NOT NULL
);

CREATE VIRTUAL TABLE search USING fts5 (
    words, content = '', columnsize = 0, tokenize = "unicode61 remove_diacritics 0 categories 'L* N* M* Co'"
);

CREATE TABLE searchable (through_id INTEGER NOT NULL);

CREATE TABLE schedules (
    job TEXT PRIMARY KEY,
    rhythm TEXT NOT NULL,
    last_due TEXT NOT NULL -- or when the job got this rhythm
);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    due_at TEXT,           -- NULL for a run by hand
    started_at TEXT NOT NULL,
    outcome TEXT NOT NULL, -- running, ok, quiet, failed, missed or interrupted
    error TEXT,
    UNIQUE (job, due_at)
);

CREATE INDEX runs_by_job ON runs (job);

CREATE TABLE reminders (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    chat TEXT NOT NULL,
    due_at TEXT NOT NULL,
    depth INTEGER NOT NULL, -- how many model turns lie between a person and this
    reply_to TEXT,          -- of a subagent's task: the chat that gets the result
    text TEXT NOT NULL
);

CREATE INDEX reminders_by_time ON reminders (due_at);

CREATE TRIGGER messages_never_change BEFORE UPDATE ON messages
BEGIN
    SELECT RAISE(ABORT, 'a stored message is never updated');
END;

CREATE INDEX messages_by_parent ON messages (chat_id, parent_id) WHERE parent_id IS NOT NULL;

CREATE TABLE deleted_sessions (
    digest BLOB PRIMARY KEY, -- of a client's id for a deleted chat
    deleted_at TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE imported_files (
    version BLOB PRIMARY KEY -- a digest of another tool's file's path, size and times
) WITHOUT ROWID;

CREATE TRIGGER calls_end_once BEFORE UPDATE ON calls WHEN OLD.outcome NOT IN ('running', 'pending')
BEGIN
    SELECT RAISE(ABORT, 'a finished call is never updated');
END;

CREATE VIEW "history" AS SELECT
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
WHERE kind NOT IN ('prompt', 'tools');

CREATE TABLE "unstamped" (
   "client" TEXT,
   "reason" TEXT,
   "requests" INTEGER NOT NULL,
   "last_at" TEXT NOT NULL,
   PRIMARY KEY ("client", "reason")
);

CREATE TABLE deleted_chats (
    id INTEGER PRIMARY KEY -- of a chat that is hidden, until its text has left the file and the log
);

CREATE VIEW visible_messages AS SELECT * FROM messages
WHERE NOT EXISTS (SELECT 1 FROM importing WHERE messages.id BETWEEN first_message AND last_message)
    AND NOT EXISTS (SELECT 1 FROM deleted_chats WHERE deleted_chats.id = chat_id);

CREATE VIEW visible_calls AS SELECT * FROM calls
WHERE NOT EXISTS (SELECT 1 FROM importing WHERE calls.id BETWEEN first_call AND last_call)
    AND NOT EXISTS (SELECT 1 FROM deleted_chats WHERE deleted_chats.id = chat_id);
