"""The `import` command. Each file is imported whole or not at all, and a bad one does not stop the others."""

import gc
import os
import re
import signal
import sys
import time
from argparse import Namespace
from collections import Counter
from io import BufferedReader

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import note, show, show_table
from clawmini.core.transcripts import TranscriptImport
from clawmini.errors import ClawminiError
from clawmini.formats.spans import too_deep
from clawmini.history import importers, importing
from clawmini.history.database import Connection
from clawmini.history.importers.records import Skipped
from clawmini.history.transfer import files, reading, typescript
from clawmini.history.transfer.appending import Writer
from clawmini.history.transfer.files import Source
from clawmini.history.transfer.staging import import_lines
from clawmini.names import DEFAULT_CHAT, check_chat_name
from clawmini.times import system_clock

_NO_FORMAT = (
    "clawmini reads transcripts of Claude Code and Codex, exports of opencode, ChatGPT, Claude.ai and "
    "clawmini, and the TypeScript clawmini's chat.jsonl"
)
_MOST_LINES_NAMED = 5
_SWITCH_SECONDS = 0.0001  # that the writer's thread waits for Python's lock after each statement
_OBJECTS_PER_COLLECTION = 100_000  # an import makes millions, and hardly a cycle


def import_history(arguments: Namespace) -> None:
    named, clients = arguments.source, files.of_clients()
    if named is None:
        return _list_found(clients)
    if named in clients:
        if not (paths := files.transcripts_in(clients[named])):
            raise ClawminiError(f"there are no transcripts in {clients[named][0]}")
    elif named == "opencode":
        raise ClawminiError("for opencode, run `opencode export ID > FILE` and import that file")
    else:
        paths = files.paths_in([named]) if os.path.isdir(named) else [named]
    rename = None if arguments.chat is None else check_chat_name(arguments.chat)
    invocation = Invocation(arguments).require_settings()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    with invocation.database(write=True) as db, Writer(invocation.workspace.database) as writer:
        job = _Import(invocation, db, writer, rename, named, restores=arguments.deleted)
        try:
            job.run(paths)
        finally:
            job.progress.clear()
    return job.report()


def _interrupt(*_: object) -> None:
    """Stops the import, which takes back its file. A second Ctrl-C kills it, and leaves that to the next."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    raise KeyboardInterrupt


def _list_found(clients: dict[str, list[str]]) -> None:
    rows = [
        (
            f"clawmini import {client}",
            len(paths),
            f"{sum(map(os.path.getsize, paths)) / 1e6:,.1f}",
            folders[0],
        )
        for client, folders in clients.items()
        if (paths := files.transcripts_in(folders))
    ]
    if rows:
        show_table(("command", "files", "MB", "folder"), rows)
    else:
        show("Found no transcripts of Claude Code or Codex")
    note("For an export of opencode, ChatGPT, Claude.ai or clawmini, run `clawmini import FILE`")


class _Import:
    def __init__(
        self,
        invocation: Invocation,
        db: Connection,
        writer: Writer,
        rename: str | None,
        named: str,
        *,
        restores: bool,
    ) -> None:
        self._writer, self._restores = writer, restores
        self.progress = _Progress()
        self._invocation, self._db, self._rename, self._named = invocation, db, rename, named
        self._counts: Counter[str] = Counter()
        self._place = ""
        self._bytes = self._bytes_before = 0

    def run(self, paths: list[str]) -> None:
        for number, path in enumerate(paths, 1):
            self._place = f", file {number:,} of {len(paths):,}" if len(paths) > 1 else ""
            try:
                for source in files.sources(path):
                    try:
                        self._import(source)
                    except ClawminiError as error:
                        self._fail(source.name, error)
                    except RecursionError:
                        self._fail(source.name, too_deep())
            except OSError as error:
                self._fail(path, ClawminiError(f"{path}: " * (path == self._named) + str(error.strerror)))
            except ClawminiError as error:
                self._fail(path, error)

    def _fail(self, name: str, error: ClawminiError) -> None:
        if name == self._named:
            raise error
        self._counts["failed"] += 1
        self._note(f"error: {name}: {error}")

    def _import(self, source: Source) -> None:
        if not self._restores and importing.is_unchanged(self._db, source.version):
            self._counts["unchanged"] += 1
            return
        skipped, self._bytes_before = Skipped(), self._bytes
        with files.opened(source, self._on_read) as file:
            head = file.peek(files.HEAD_BYTES)
            if reading.SIGNATURE.match(head):
                self._add_lines(reading.read_lines(file))
            elif reader := importers.reader_for(head):
                self._add_transcripts(source, reader, file, skipped)
            elif typescript.recognises(head):
                # The TypeScript clawmini keeps each chat in chats/NAME/chat.jsonl.
                folder = re.search(r"/chats/(\w[\w.-]{0,99})/chat\.jsonl$", os.path.abspath(source.name))
                name = self._rename or (folder[1] if folder else DEFAULT_CHAT)
                chat = typescript.TypeScriptChat(name, self._invocation.zone, system_clock())
                self._add_lines(chat.read(file, skipped), is_named=True)
            elif not head.strip() and source.name == self._named:
                raise ClawminiError("the file is empty; nothing was imported")
            else:
                self._counts["other"] += 1
                return
        self._counts.update(read=1, records=skipped.records)
        if torn := skipped.lines:
            named = ", ".join(map(str, torn[:_MOST_LINES_NAMED])) + ", ..." * (len(torn) > _MOST_LINES_NAMED)
            self._note(f"warning: {source.name}: skipped {len(torn):,} line(s) of broken JSON: {named}")

    def _add_lines(self, lines: reading.Lines, *, is_named: bool = False) -> None:
        path, rename = self._invocation.workspace.database, None if is_named else self._rename
        self._writer.release()
        added, known, renamed = import_lines(self._db, path, lines, rename, self._on_stored)
        self._counts.update(added=added, known=known)
        for wanted, name in renamed.items():
            self._note(f'"{wanted}" is another conversation here, so this one is "{name}"')

    def _add_transcripts(
        self, source: Source, reader: importers.Reader, file: BufferedReader, skipped: Skipped
    ) -> None:
        if self._rename:
            raise ClawminiError("--chat is only for clawmini's files; use `chats rename` after the import")
        zone, now = self._invocation.zone, system_clock()
        job = TranscriptImport(
            self._db, self._writer, zone, now, is_live=source.is_live, restores=self._restores
        )
        job.run(reader(file, skipped), source.version)
        self._counts.update(
            added=job.added, known=job.known, deleted=job.deleted, unfinished=not job.is_whole
        )

    def _on_read(self, count: int) -> None:
        self._bytes = self._bytes_before + count
        self.progress(f"Read {self._bytes / 1e6:,.0f} MB{self._place}")

    def _on_stored(self, count: int) -> None:
        self.progress(f"Stored {count:,} messages{self._place}")

    def _note(self, line: str) -> None:
        self.progress.clear()
        note(line)

    def report(self) -> None:
        counts = self._counts
        if not (counts["read"] or counts["unchanged"] or counts["failed"]):
            raise ClawminiError(f"{self._named} is in no known format; {_NO_FORMAT}")
        details = {
            "known": "were there already",
            "deleted": "of deleted chats were left out (--deleted brings them back)",
            "unchanged": "file(s) had not changed",
            "records": "unknown record(s) were skipped",
            "other": "file(s) hold no conversation",
            "unfinished": "turn(s) may still be under way, and are left for the next import",
            "failed": "file(s) were not imported",
        }
        rest = "".join(f"; {counts[name]:,} {words}" for name, words in details.items() if counts[name])
        show(f"Imported {counts['added']:,} message(s){rest}")
        if counts["failed"]:
            sys.exit(1)


class _Progress:
    """Reports progress: on one line of a terminal, or else with a new line now and then."""

    def __init__(self) -> None:
        self._pause = 0.2 if sys.stderr.isatty() else 2.0
        self._next = time.monotonic() + self._pause

    def __call__(self, line: str) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + self._pause
            self.clear()
            print(line, end="" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
