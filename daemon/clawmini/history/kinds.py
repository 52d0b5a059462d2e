"""Which messages count as what, for Python and for SQL. In the SQL, a message is `m`."""

DIRECTIVES = ("job", "reminder", "chat", "task", "result")  # kinds that act as the user
BACKGROUND = ("context", "prompt")  # kinds that nobody said; each is stored once for all chats

NOT_BACKGROUND = f"kind NOT IN {BACKGROUND}"
QUIET = "EXISTS (SELECT 1 FROM marks WHERE message_id = m.id AND mark = 'quiet')"
