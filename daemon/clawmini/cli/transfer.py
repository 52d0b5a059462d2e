"""The `import`, `export` and `backup` commands."""

import os
import re
import sys
import time
from argparse import Namespace

from clawmini.cli.history import when
from clawmini.cli.invocation import Invocation
from clawmini.cli.output import inert, note, one_line, show, show_json
from clawmini.errors import ClawminiError
from clawmini.history import browse, chats, database
from clawmini.history.database import Connection
from clawmini.names import DEFAULT_CHAT, check_chat_name


def import_file(arguments: Namespace) -> None:
    from clawmini.history.transfer.reading import read_lines
    from clawmini.history.transfer.staging import import_lines
    from clawmini.history.transfer.typescript import TypeScriptChat
    from clawmini.times import system_clock

    invocation = Invocation(arguments).require_settings()
    rename = None if arguments.chat is None else check_chat_name(arguments.chat)
    # The TypeScript clawmini keeps each chat in chats/NAME/chat.jsonl.
    its_name = re.search(r"/chats/(\w[\w.-]{0,99})/chat\.jsonl$", os.path.abspath(arguments.file))
    typescript = TypeScriptChat(
        rename or (its_name[1] if its_name else DEFAULT_CHAT), invocation.zone, system_clock()
    )
    progress = _Progress()
    with (
        open(0 if arguments.file == "-" else arguments.file, "rb") as file,
        invocation.database(write=True) as db,
    ):
        try:
            added, known, renamed = import_lines(
                db, invocation.workspace.database, read_lines(file, typescript), rename, progress
            )
        finally:
            progress.clear()
    for wanted, name in renamed.items():
        note(f'"{wanted}" is another conversation here, so this one is "{name}"')
    show(f"Imported {added:,} message(s)" + (f"; {known:,} were there already" if known else ""))


class _Progress:
    """Reports progress: on one line of a terminal, or else with a new line now and then."""

    def __init__(self) -> None:
        self._pause = 0.2 if sys.stderr.isatty() else 2.0
        self._next = time.monotonic() + self._pause

    def __call__(self, doing: str, count: int) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + self._pause
            self.clear()
            print(f"{doing} {count:,}", end="" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def export(arguments: Namespace) -> None:
    from clawmini.history.transfer.export import export_lines

    with Invocation(arguments).warn().database() as db:
        chat_id = None if arguments.chat is None else chats.require(db, arguments.chat)
        if not arguments.markdown:
            for line in export_lines(db, chat_id):
                show_json(line)
            return
        for name in (
            [arguments.chat] if chat_id else [chat["name"] for chat in reversed(chats.latest(db, -1))]
        ):
            _as_markdown(db, name)


def _as_markdown(db: Connection, name: str) -> None:
    """Prints a chat as Markdown. Each message is fenced, so that it cannot spill into the next."""
    show(f"# {re.sub(r'([^A-Za-z0-9 ./-])', _escape, one_line(name))}\n")
    for message in browse.every(db, browse.Filter(chats.require(db, name))):
        text = inert(browse.body(message))
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        show(f"**{browse.speaker(message)}**, {when(message)}\n\n{fence}text\n{text}\n{fence}\n")


def _escape(found: re.Match[str]) -> str:
    return f"\\{found[0]}" if found[0].isascii() else found[0]


def backup(arguments: Namespace) -> None:
    target = os.path.abspath(arguments.file)
    if os.path.lexists(target):
        raise ClawminiError(f"{target} exists already; name a new file")
    if not os.path.isdir(os.path.dirname(target)):
        raise ClawminiError(f"there is no folder {os.path.dirname(target)}")
    with Invocation(arguments).warn().database() as db:
        database.back_up(db, target)
    note(f"Wrote {target}")
