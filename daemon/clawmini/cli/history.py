"""The `history` command."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterable

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import inert, note, one_line, show, show_object, styled
from clawmini.cli.parser import ALL
from clawmini.history import browse, chats
from clawmini.history.database import Connection, Record
from clawmini.names import check_text
from clawmini.stamps.strip import strip_stamp

POLL_SECONDS = 0.2


def history(arguments: Namespace) -> None:
    invocation = Invocation(arguments).warn()
    with invocation.database() as db:
        wanted = browse.Filter(
            chat_id=None if arguments.chat is None else chats.require(db, arguments.chat),
            since=invocation.parse_past(arguments.since),
            until=invocation.parse_past(arguments.until, whole_day=True),
            search=arguments.search if arguments.search is None else check_text(arguments.search, "search"),
            quiet=arguments.all,
            background=arguments.all,
        )
        newest = browse.newest_id(db)
        for message in _last(db, wanted._replace(before_id=newest + 1), arguments.n):
            _show(message, arguments)
        while arguments.follow:
            sys.stdout.flush()
            time.sleep(POLL_SECONDS)
            shown, newest = newest, browse.newest_id(db)
            for message in browse.every(db, wanted._replace(after_id=shown, before_id=newest + 1)):
                _show(message, arguments)


def _last(db: Connection, wanted: browse.Filter, count: int) -> Iterable[Record]:
    if count == ALL:
        return browse.every(db, wanted)
    found = browse.messages(db, wanted, count + 1)
    if len(found) > count and sys.stdout.isatty():
        note(f"These are the last {count}; -n 0 shows all.")
    return found[-count:]


def speaker(message: Record) -> str:
    return str(message["role"] if message["kind"] == "message" else message["kind"])


def when(message: Record) -> str:
    return str(message["local_time"] or "")[:16] or "time unknown"


def body(message: Record) -> str:
    """Returns the text of a message, with a line for whatever else it holds."""
    lines = [strip_stamp(message["content"], message["style"]).strip("\n")]
    lines += [
        f"-> {call['name']}({call['arguments'][:200]})" for call in json.loads(message["tool_calls"] or "[]")
    ]
    lines += [f"({message['attachments']} attached)"] * bool(message["attachments"])
    lines += ["(cut short)"] * message["partial"]
    return "\n".join(filter(None, lines))


def _show(message: Record, arguments: Namespace) -> None:
    if arguments.json:
        show_object({name: message[name] for name in browse.VIEW_COLUMNS})
        return
    colour = "cyan" if "user" in (message["role"], message["display_role"]) else "bold"
    show(
        f"{styled(speaker(message), colour)}  "
        + styled(f"{when(message)}  {one_line(message['chat'])}", "dim")
    )
    # Indented, so that no message can pass for the heading of another.
    show("".join(f"  {line}\n" for line in inert(body(message)).split("\n")))
