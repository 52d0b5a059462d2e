"""The `export` and `backup` commands."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from clawmini.cli.history import when
from clawmini.cli.invocation import Invocation
from clawmini.cli.output import inert, note, one_line, show, show_json
from clawmini.errors import ClawminiError
from clawmini.history import browse, chats, database
from clawmini.history.database import Connection


@contextmanager
def _snapshot(invocation: Invocation) -> Iterator[Connection]:
    """Opens a read in which no deleted chat has text left, and each fork has got its share of one."""
    with invocation.database() as db:
        db.execute("BEGIN")
        while chats.uncleared(db):
            from clawmini.history import importing

            db.commit()
            note("Waiting for a deletion to end")
            with invocation.database(write=True) as writer:
                importing.end_deletion(writer, invocation.workspace.database)
            db.execute("BEGIN")
        yield db


def export(arguments: Namespace) -> None:
    from clawmini.history.transfer.export import export_lines

    invocation = Invocation(arguments).warn()
    with _snapshot(invocation) as db:
        chat_id = None if arguments.chat is None else chats.require(db, arguments.chat)
        if not arguments.markdown:
            for line in export_lines(db, chat_id):
                show_json(line)
            return
        db.commit()
        for name in (
            [arguments.chat] if chat_id else [chat["name"] for chat in reversed(chats.latest(db, -1))]
        ):
            _as_markdown(db, name)


def _as_markdown(db: Connection, name: str) -> None:
    """Prints a chat as Markdown. Each message is fenced, so that it cannot spill into the next."""
    show(f"# {re.sub(r'([^A-Za-z0-9 ./-])', _escape, one_line(name))}\n")
    for message in browse.Reader(db).every(browse.Filter(chats.require(db, name))):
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
    with _snapshot(Invocation(arguments).warn()) as db:
        database.back_up(db, target)
    note(f"Wrote {target}")
