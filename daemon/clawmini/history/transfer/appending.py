"""Adds rows in batches as they are made, for files too large to stage. They stay hidden until it is whole.

A thread writes each batch while the next is being made. Half of an import's work is SQLite's, which runs
on another core as long as it is given few statements: after each, the thread must wait for Python's lock.
"""

import json
import os
import sqlite3
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec import Struct, field
from msgspec.structs import astuple

from clawmini.formats.reply import Usage
from clawmini.history import chats, importing, search
from clawmini.history.database import UNSEEN, Connection, connect, log_path, transaction
from clawmini.stamps.moment import Moment

BATCH_ROWS = 2000
BATCH_BYTES = 2**22
_MOST_JOBS = 3  # batches that can wait for the thread, as while a checkpoint syncs the disk
_FEWEST_IDS = 2**15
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


sqlite3.register_adapter(NewChat, attrgetter("id"))  # which a row's chat has by the time that it is written


class _File(Struct):
    """What is needed to show a file's rows."""

    chats: dict[NewChat, None] = {}
    keys: set[str] = set()  # see `Writer.wait_for`
    version: bytes | None = None
    ends: tuple[int, int] = (0, 0)  # the ids after its last message and call


class _Batch(Struct):
    messages: list[tuple[NewChat, NewMessage]] = []
    calls: list[tuple[NewChat, NewCall]] = []
    files: list[_File] = []  # that end in it
    keys: set[str] = set()  # of those
    size: int = 0  # bytes


class Writer(ExitStack):
    """Adds the rows of one file after another. Small files share a batch, and a range of hidden ids."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path, self._db = path, self.enter_context(closing(connect(path, write=True)))
        for pragma in _PRAGMAS:
            self._db.execute(f"PRAGMA {pragma}")
        self._thread, self._sync_thread = (self.enter_context(ThreadPoolExecutor(1)) for _ in range(2))
        self._syncing: Future[None] | None = None
        self._jobs: deque[tuple[Future[None], set[str]]] = deque()  # each with its batch's keys
        self._lock: ExitStack | None = None
        self._is_serving = False
        self._file, self._batch = _File(), _Batch()
        self._message_ids = self._call_ids = range(0)  # that are free
        self._taken = 0  # ids in the latest block that this file took
        self._versions: list[bytes] = []  # of the files that were shown, and need not be read again
        self.callback(importing.note_files, self._db, self._versions)
        # Ctrl-C can come at any point of making a batch, so what is left then is not written.
        self.push(
            lambda _, error, __: self.release() if isinstance(error, Exception | None) else self._unlock()
        )

    @contextmanager
    def file(self) -> Iterator[None]:
        """Takes back a file that fails. After any other the lock is kept, as its end is yet to be written."""
        if not self._lock:
            with ExitStack() as lock:
                lock.enter_context(importing.exclusively(self._db, self._path))
                self._steps, self._lock = importing.Steps(self._db), lock.pop_all()
        try:
            yield
        except Exception:
            self.release()
            raise

    def end_file(self, version: bytes | None) -> None:
        """Has all of the file's rows appear at once when they are written, and its version noted."""
        file, self._file, self._taken = self._file, _File(), 0
        file.version, file.ends = version, (self._message_ids.start, self._call_ids.start)
        self._batch.files.append(file)
        self._batch.keys |= file.keys

    def release(self) -> None:
        """Shows the files that have ended, takes back any other, and lets other imports in."""
        try:
            if self._lock:
                self.flush()
                self.renew_ids()
        finally:
            self._unlock()

    def _unlock(self) -> None:
        lock, self._lock = self._lock, None
        with lock or ExitStack():
            self._thread.submit(int).result()  # Ctrl-C may have come before a job was noted
        self._file, self._batch, self._taken = _File(), _Batch(), 0
        self._message_ids = self._call_ids = range(0)

    def wait_for(self, keys: list[str]) -> None:
        """Waits until earlier files with any of these sessions or ids are shown. This file now has them."""
        if not all(held.isdisjoint(keys) for held in (self._batch.keys, *(held for _, held in self._jobs))):
            self.flush()
        self._file.keys.update(keys)

    def renew_ids(self) -> None:
        """Unless the file has rows already, sees that its ids are above all those that are stored by now."""
        if self._message_ids.stop and not self._file.chats:
            self.flush()
            with transaction(self._db):
                importing.give_back(self._db, self._message_ids, self._call_ids)
                importing.show(self._db)
            self._message_ids = self._call_ids = range(0)

    def add_message(self, chat: NewChat, message: NewMessage) -> None:
        if not self._batch.messages:
            self._ensure_ids()
        message.id, self._message_ids = self._message_ids[0], self._message_ids[1:]
        self._batch.messages.append((chat, message))
        self._batch.size += len(message.wire or message.content)
        self._note(chat, message.moment.at if message.moment else message.stored_at)

    def add_call(self, chat: NewChat, call: NewCall) -> None:
        if not self._batch.calls:
            self._ensure_ids()
        call.id, self._call_ids = self._call_ids[0], self._call_ids[1:]
        self._batch.calls.append((chat, call))
        self._note(chat, call.started_at)

    def _note(self, chat: NewChat, at: str) -> None:
        self._file.chats[chat] = None
        if at > chat.active_at:
            chat.active_at = at

    def _ensure_ids(self) -> None:
        """Takes a file's ids in blocks that double, since every reader checks each message against each.

        A batch has ids of one block, as all messages between its first and last are indexed with it.
        """
        batch, fewest = self._batch, 4 * BATCH_ROWS  # more than any batch needs
        if batch.messages or batch.calls or min(len(self._message_ids), len(self._call_ids)) >= fewest:
            return
        self._wait()
        self._taken = 2 * self._taken or _FEWEST_IDS
        self._message_ids, self._call_ids = self._steps.take_ids(self._taken, self._taken)
        self._is_serving = self._steps.is_serving()

    def flush_if_full(self) -> None:
        batch = self._batch
        if len(batch.messages) + len(batch.calls) >= BATCH_ROWS or batch.size >= BATCH_BYTES:
            self._start()
            # Otherwise requests would wait whenever the thread waited for Python's lock.
            self._wait(0 if self._is_serving else _MOST_JOBS)

    def flush(self) -> None:
        """Writes all that was added, and waits for that."""
        self._start()
        self._wait()

    def _wait(self, jobs_left: int = 0) -> None:
        """Raises what a job raised. That job stays in the queue, so that no later one is done."""
        while len(self._jobs) > jobs_left:
            self._jobs[0][0].result()
            self._jobs.popleft()

    def _start(self) -> None:
        batch, self._batch = self._batch, _Batch()
        steps, files, before = self._steps, batch.files, self._jobs[-1][0] if self._jobs else None
        used = dict.fromkeys([chat for chat, _ in (*batch.messages, *batch.calls)])
        new = [chat for chat in used if chat.id is None and not chat.made_as]
        for chat in new:
            chat.made_as = chat.name
        messages: list[_Values] = [
            (chat, *astuple(m)[:-1], *(m.moment or _NO_TIME)) for chat, m in batch.messages
        ]
        calls = [(chat, *astuple(call)[:-1], *astuple(call.usage)) for chat, call in batch.calls]

        def write() -> None:
            if before:
                before.result()
            steps.run(new, self._make_chats)
            steps.run(
                messages, self._write_messages, lambda rows: [len(row[_WIRE] or row[_TEXT]) for row in rows]
            )
            steps.run(calls, lambda rows: _CALLS.insert(self._db, rows))
            steps.run([file for file in files if file.chats], self._show)
            self._versions += [file.version for file in files if file.version]
            self._is_serving = steps.is_serving()

        self._jobs.append((self._thread.submit(write), batch.keys))

    def _make_chats(self, new: Sequence[NewChat]) -> None:
        rows = [(chat.made_as, chat.client, chat.session, chat.project, chat.parent_session) for chat in new]
        for chat, chat_id in zip(new, chats.create_all(self._db, rows), strict=True):
            chat.id = chat_id

    def _write_messages(self, rows: Sequence[_Values]) -> None:
        if not self._is_serving and (not self._syncing or self._syncing.done()):
            self._syncing = self._sync_thread.submit(self._sync_log)
        _MESSAGES.insert(self._db, rows)
        search.index_between(self._db, rows[0][_ID] - 1, rows[-1][_ID])

    def _sync_log(self) -> None:
        """Has the disk work meanwhile, so that a checkpoint finds little left to sync."""
        with open(log_path(self._path), "rb") as log:
            os.fsync(log)

    def _show(self, files: Sequence[_File]) -> None:
        shown = [chat for file in files for chat in file.chats]
        for chat in shown:
            if chat.made_as not in ("", chat.name):  # its title came late
                name = chats.free_name(self._db, chat.name)
                self._db.execute("UPDATE chats SET name = ? WHERE id = ?", (name, chat.id))
        update = """
            UPDATE chats SET active_at = max(coalesce(active_at, ''), times.value)
            FROM json_each(?) AS times WHERE chats.id = CAST(times.key AS INTEGER)
        """
        self._db.execute(update, (json.dumps({chat.id: chat.active_at for chat in shown}),))
        importing.show_before(self._db, *files[-1].ends)
