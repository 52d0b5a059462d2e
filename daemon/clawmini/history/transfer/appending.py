"""Adds rows in batches as they are made, for files too large to stage. They stay hidden until `show`."""

from msgspec import Struct, field
from msgspec.structs import astuple

from clawmini.formats.reply import Usage
from clawmini.history import chats, importing, search
from clawmini.history.database import UNSEEN, Connection, give_way, transaction
from clawmini.stamps.moment import Moment

BATCH_ROWS = 1000
BATCH_BYTES = 2**20
_FEWEST_IDS = 4 * BATCH_ROWS  # more than any batch needs


class NewChat(Struct, eq=False):
    client: str
    session: str
    project: str | None
    parent_session: str | None
    id: int | None  # None until it is made
    name: str = ""
    made_as: str = ""  # the name that this import gave it
    active_at: str = ""


class NewMessage(Struct, gc=False):
    uid: str
    parent_id: int | None
    kind: str
    role: str
    display_role: str | None
    stored_at: str
    stamp_on: str | None
    style: str | None
    key: bytes | None
    evidence: str | None
    attachments: int
    api: str | None
    tool_calls: str | None
    content: str
    wire: bytes | None
    id: int = 0
    call_id: int | None = None
    moment: Moment | None = None


class NewCall(Struct, gc=False):
    uid: str
    provider: str
    model: str
    api: str
    side: bool
    started_at: str
    outcome: str
    cache_break: str | None
    response_id: str | None
    last_id: int | None
    reply_id: int | None
    base_id: int | None
    layout: str
    length: int
    id: int = 0
    usage: Usage = field(default_factory=Usage)


def _insert(table: str, fields: tuple[str, ...], **fixed: str) -> str:
    values = ["CAST(? AS TEXT)" if name == "wire" else "?" for name in fields]
    return f"""
        INSERT INTO {table} (chat_id, {", ".join((*fields, *fixed))})
        VALUES (?, {", ".join((*values, *fixed.values()))})
    """


_DIGESTS = {f"{name}_digest": f"x'{UNSEEN.hex()}'" for name in ("request", "system", "tools", "messages")}
_WHEN = ("created_at", *Moment._fields[1:])
_NO_TIME = (None,) * len(_WHEN)
_MESSAGE = _insert("messages", NewMessage.__struct_fields__[:-1] + _WHEN)
_CALL = _insert(
    "calls", NewCall.__struct_fields__[:-1] + Usage.__struct_fields__, style="'off'", undated="0", **_DIGESTS
)


class Appender:
    """Works inside `importing.exclusively`, which takes back what was not shown."""

    def __init__(self, db: Connection) -> None:
        db.execute("PRAGMA synchronous = NORMAL")  # `importing.note_files` syncs once for all files
        db.execute("PRAGMA cache_size = -32000")  # KiB; each batch touches pages all over the indexes
        db.execute("PRAGMA wal_autocheckpoint = 10000")
        db.execute("PRAGMA temp_store = MEMORY")  # or each batch writes a statement journal to a file
        self._db = db
        self._free = [range(0), range(0)]  # ids of messages, and of calls
        self._taken = 0
        self._messages: list[tuple[NewChat, NewMessage]] = []
        self._calls: list[tuple[NewChat, NewCall]] = []
        self._chats: dict[NewChat, None] = {}
        self._bytes = 0

    def add_message(self, chat: NewChat, message: NewMessage) -> None:
        message.id = self._next_id(0)
        self._messages.append((chat, message))
        self._bytes += len(message.wire or b"")
        chat.active_at = max(chat.active_at, message.moment.at if message.moment else message.stored_at)

    def add_call(self, chat: NewChat, call: NewCall) -> None:
        call.id = self._next_id(1)
        self._calls.append((chat, call))
        chat.active_at = max(chat.active_at, call.started_at)

    def _next_id(self, table: int) -> int:
        """Takes ids in blocks that double, since every reader checks each message against each block."""
        if not (self._messages or self._calls) and min(map(len, self._free)) < _FEWEST_IDS:
            with transaction(self._db):
                self._taken = 2 * (self._taken or _FEWEST_IDS)
                self._free = list(importing.take_ids(self._db, self._taken, self._taken))
        ids = self._free[table]
        self._free[table] = ids[1:]
        return ids[0]

    def flush_if_full(self) -> None:
        if len(self._messages) + len(self._calls) >= BATCH_ROWS or self._bytes >= BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        with transaction(self._db):
            self._write()
        give_way(self._db)

    def show(self) -> None:
        """Writes the rest, and makes all of it appear at once."""
        if not self._taken:
            return
        with transaction(self._db):
            self._write()
            for chat in self._chats:
                if chat.made_as not in ("", chat.name):  # its title came late
                    name = chats.free_name(self._db, chat.name)
                    self._db.execute("UPDATE chats SET name = ? WHERE id = ?", (name, chat.id))
            self._db.executemany(
                "UPDATE chats SET active_at = max(coalesce(active_at, ''), ?) WHERE id = ?",
                [(chat.active_at, chat.id) for chat in self._chats],
            )
            importing.give_back(self._db, *self._free)
            importing.show(self._db)
        give_way(self._db)

    def _write(self) -> None:
        db = self._db
        for chat in dict.fromkeys([chat for chat, _ in (*self._messages, *self._calls)]):
            self._chats[chat] = None
            if chat.id is None:
                details = (chat.client, chat.session, chat.project, chat.parent_session)
                chat.id, chat.made_as = chats.create(db, chat.name, *details), chat.name
        db.executemany(
            _MESSAGE, [(chat.id, *astuple(m)[:-1], *(m.moment or _NO_TIME)) for chat, m in self._messages]
        )
        db.executemany(_CALL, [(chat.id, *astuple(c)[:-1], *astuple(c.usage)) for chat, c in self._calls])
        if self._messages:
            search.index_between(db, self._messages[0][1].id - 1, self._messages[-1][1].id)
        self._messages, self._calls, self._bytes = [], [], 0
