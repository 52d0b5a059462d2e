"""Adds rows in batches as they are made, for files too large to stage. They stay hidden until `show`.

A thread writes each batch while the next is being made. Half of an import's work is SQLite's, which runs
on another core as long as it is given few statements: after each, the thread must wait for Python's lock.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from typing import Any

from msgspec import Struct, field
from msgspec.structs import astuple

from clawmini.formats.reply import Usage
from clawmini.history import chats, importing, search
from clawmini.history.database import UNSEEN, Connection, connect, log_path, transaction
from clawmini.stamps.moment import Moment

BATCH_ROWS = 2000
BATCH_BYTES = 2**21
_FEWEST_IDS = 4 * BATCH_ROWS  # more than any batch needs
_MOST_ROWS_AT_ONCE = 512  # SQLite takes 32,766 values in a statement
_PRAGMAS = (
    "synchronous = NORMAL",  # `importing.note_files` syncs once for all files
    "cache_size = -32000",  # KiB; each batch touches pages all over the indexes
    "temp_store = MEMORY",  # or each batch writes a statement journal to a file
)

_Values = tuple[Any, ...]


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
    kind: str
    role: str
    display_role: str | None
    stamp_on: str | None
    style: str | None
    key: bytes | None
    evidence: str | None
    attachments: int
    api: str | None
    tool_calls: str | None
    content: str
    wire: bytes | None
    stored_at: str = ""
    id: int = 0
    parent_id: int | None = None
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


class _Table:
    def __init__(self, name: str, columns: tuple[str, ...], **fixed: str) -> None:
        values = ["CAST(? AS TEXT)" if column == "wire" else "?" for column in columns]
        self.columns = columns
        self._insert = f"INSERT INTO {name} ({', '.join((*columns, *fixed))}) VALUES "
        self._row = f"({', '.join((*values, *fixed.values()))})"

    def insert(self, db: Connection, rows: Sequence[_Values]) -> None:
        while rows:
            count = min(2 ** (len(rows).bit_length() - 1), _MOST_ROWS_AT_ONCE)  # so that few are compiled
            db.execute(self._insert + ", ".join([self._row] * count), [*chain.from_iterable(rows[:count])])
            rows = rows[count:]


_DIGESTS = {f"{name}_digest": f"x'{UNSEEN.hex()}'" for name in ("request", "system", "tools", "messages")}
_WHEN = ("created_at", *Moment._fields[1:])
_NO_TIME = (None,) * len(_WHEN)
_MESSAGES = _Table("messages", ("chat_id", *NewMessage.__struct_fields__[:-1], *_WHEN))
_CALLS = _Table(
    "calls",
    ("chat_id", *NewCall.__struct_fields__[:-1], *Usage.__struct_fields__),
    style="'off'",
    undated="0",
    **_DIGESTS,
)
_ID, _TEXT, _WIRE = map(_MESSAGES.columns.index, ("id", "content", "wire"))


class Writer(ExitStack):
    """The thread and the connection that write for one file after another, with one job under way at most."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.db = self.enter_context(closing(connect(path, write=True)))
        for pragma in _PRAGMAS:
            self.db.execute(f"PRAGMA {pragma}")
        self.versions: list[bytes] = []  # of the files that are whole, and need not be read again
        self._path = path
        self._thread, self._sync_thread = (self.enter_context(ThreadPoolExecutor(1)) for _ in range(2))
        self._syncing: Future[None] | None = None
        self._job: Future[None] | None = None
        self._lock: ExitStack | None = None
        self.callback(importing.note_files, self.db, self.versions)
        self.callback(self.release)

    @contextmanager
    def file(self) -> Iterator[None]:
        """Takes back a file that fails. After any other the lock is kept, as its end is being written."""
        if not self._lock:
            self._lock = ExitStack()
            self._lock.enter_context(importing.exclusively(self.db, self._path))
            self.steps = importing.Steps(self.db)
        try:
            yield
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        """Lets the job end, takes back what was not shown, and lets other imports in."""
        lock, self._lock = self._lock, None
        with lock or ExitStack():
            self._thread.submit(int).result()  # Ctrl-C may have come before a job was noted
            self.wait()

    def start(self, job: Callable[[], None]) -> None:
        self.wait()
        if self.steps.is_serving():  # requests would wait whenever the thread did
            job()
        else:
            self._job = self._thread.submit(job)
            if not self._syncing or self._syncing.done():
                self._syncing = self._sync_thread.submit(self._sync_log)

    def _sync_log(self) -> None:
        """Has the disk work meanwhile, so that a checkpoint finds little left to sync."""
        with open(log_path(self._path), "rb") as log:
            os.fsync(log)

    def wait(self) -> None:
        """Waits until `db` is free, and raises what its job raised."""
        job, self._job = self._job, None
        if job:
            job.result()


class Appender:
    """Adds the rows of one file, inside `Writer.file`."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._db = writer, writer.db
        self._free = [range(0), range(0)]  # ids of messages, and of calls
        self._taken = 0
        self._messages: list[tuple[NewChat, NewMessage]] = []
        self._calls: list[tuple[NewChat, NewCall]] = []
        self._chats: dict[NewChat, None] = {}
        self._bytes = 0

    def add_message(self, chat: NewChat, message: NewMessage) -> None:
        message.id = self._next_id(0)
        self._messages.append((chat, message))
        self._bytes += len(message.wire or message.content)
        chat.active_at = max(chat.active_at, message.moment.at if message.moment else message.stored_at)

    def add_call(self, chat: NewChat, call: NewCall) -> None:
        call.id = self._next_id(1)
        self._calls.append((chat, call))
        chat.active_at = max(chat.active_at, call.started_at)

    def _next_id(self, table: int) -> int:
        """Takes ids in blocks that double, since every reader checks each message against each block."""
        if not (self._messages or self._calls) and min(map(len, self._free)) < _FEWEST_IDS:
            self._writer.wait()
            self._taken = 2 * (self._taken or _FEWEST_IDS)
            self._free = list(self._writer.steps.take_ids(self._taken, self._taken))
        ids = self._free[table]
        self._free[table] = ids[1:]
        return ids[0]

    def flush_if_full(self) -> None:
        if len(self._messages) + len(self._calls) >= BATCH_ROWS or self._bytes >= BATCH_BYTES:
            self._writer.start(self._batch())

    def flush(self) -> None:
        """Writes all that was added, and waits for that."""
        self._batch()()

    def show(self, version: bytes | None) -> None:
        """Starts to write the rest, after which all of it appears at once and the file's version is noted."""
        write = self._batch()

        def finish() -> None:
            write()
            if self._taken:
                self._show()
            self._writer.versions += [version] if version else []

        self._writer.start(finish)

    def _show(self) -> None:
        with transaction(self._db):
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

    def _batch(self) -> Callable[[], None]:
        """Makes the chats of the rows that are waiting, and returns the job that writes those rows."""
        steps, used = self._writer.steps, dict.fromkeys([chat for chat, _ in (*self._messages, *self._calls)])
        self._chats |= used
        self._writer.wait()
        steps.run([chat for chat in used if chat.id is None], self._make_chats)
        messages: list[_Values] = [
            (chat.id, *astuple(m)[:-1], *(m.moment or _NO_TIME)) for chat, m in self._messages
        ]
        calls = [(chat.id, *astuple(call)[:-1], *astuple(call.usage)) for chat, call in self._calls]
        self._messages, self._calls, self._bytes = [], [], 0

        def write() -> None:
            steps.run(
                messages, self._write_messages, lambda rows: [len(row[_WIRE] or row[_TEXT]) for row in rows]
            )
            steps.run(calls, lambda rows: _CALLS.insert(self._db, rows))

        return write

    def _make_chats(self, new: Sequence[NewChat]) -> None:
        for chat in new:
            details = (chat.client, chat.session, chat.project, chat.parent_session)
            chat.id, chat.made_as = chats.create(self._db, chat.name, *details), chat.name

    def _write_messages(self, rows: Sequence[_Values]) -> None:
        _MESSAGES.insert(self._db, rows)
        search.index_between(self._db, rows[0][_ID] - 1, rows[-1][_ID])
