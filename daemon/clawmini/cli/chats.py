"""The `chats` and `chats delete` commands."""

import sys
from argparse import Namespace

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import note, show_table
from clawmini.errors import ClawminiError
from clawmini.history import chats as stored
from clawmini.stamps.strip import strip_stamp


def chats(arguments: Namespace) -> None:
    invocation = Invocation(arguments).warn()
    if arguments.action:
        return _delete(invocation, arguments)
    if arguments.before:
        raise ClawminiError("--before goes with `chats delete`")
    with invocation.database() as db:
        found = stored.latest(db, arguments.n + 1)
    rows = [
        (
            chat["name"],
            chat["client"],
            chat["active_at"] if arguments.json else invocation.local_time(chat["active_at"]),
            " ".join(strip_stamp(chat["last_message"], chat["style"]).split())[:50],
        )
        for chat in found[: arguments.n]
    ]
    show_table(("chat", "client", "active_at", "last_message"), rows, as_json=arguments.json)
    if len(found) > arguments.n:
        note(f"These are the latest {arguments.n}; -n 0 shows all.")
    return None


def _delete(invocation: Invocation, arguments: Namespace) -> None:
    from clawmini.history import deleting

    if (arguments.name is None) == (arguments.before is None):
        raise ClawminiError("give either a chat's name or --before WHEN")
    with invocation.database(write=True) as db:
        before = invocation.parse_past(arguments.before)
        ids = stored.idle_since(db, before) if before else [stored.require(db, arguments.name)]
        if not ids:
            return note("No chat has been idle for that long")
        side = (
            ", and that client's side requests" if deleting.with_side_requests(db, ids) != sorted(ids) else ""
        )
        if not arguments.yes:
            what = f"{len(ids)} chat(s) with {deleting.count_messages(db, ids)} message(s){side}"
            print(f"Delete {what} for good? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise ClawminiError("nothing was deleted; answer y, or pass --yes")
        deleted = deleting.delete_chats(db, invocation.workspace.database, ids, before)
    if deleted.still_in_log:
        note("warning: another program is reading the database, and the text stays until it is done")
    return note(
        f"Deleted {deleted.chats} chat(s) with {deleted.messages} message(s){side if deleted.chats else ''}"
    )
