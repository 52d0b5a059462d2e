"""The `chats`, `chats rename` and `chats delete` commands."""

import os
import sys
from argparse import Namespace

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import note, show_table
from clawmini.errors import ClawminiError
from clawmini.history import chats as stored
from clawmini.stamps.strip import strip_stamp


def chats(arguments: Namespace) -> None:
    invocation = Invocation(arguments).warn()
    # A filter that `delete` ignored would cost more chats than were meant.
    for name in ("client", "project", "since"):
        if arguments.action and getattr(arguments, name) is not None:
            raise ClawminiError(f"--{name} does not go with `chats {arguments.action}`")
    if arguments.action == "delete":
        return _delete(invocation, arguments)
    if arguments.before:
        raise ClawminiError("--before goes with `chats delete`")
    if arguments.action == "rename":
        return _rename(invocation, arguments)
    with invocation.database() as db:
        among = stored.matching(db, arguments.client, arguments.project)
        found = stored.latest(db, arguments.n + 1, among, invocation.parse_past(arguments.since))
    rows = [
        (
            chat["name"],
            chat["client"],
            chat["project"] if arguments.json else os.path.basename(chat["project"] or ""),
            chat["active_at"] if arguments.json else invocation.local_time(chat["active_at"]),
            " ".join(strip_stamp(chat["last_message"], chat["style"]).split())[:50],
            chat["parent"],
        )
        for chat in found[: arguments.n]
    ]
    columns = ["chat", "client", "project", "active_at", "last_message", "parent"]
    if not (arguments.json or any(chat["parent"] for chat in found[: arguments.n])):
        columns.remove("parent")
    show_table(columns, (row[: len(columns)] for row in rows), as_json=arguments.json)
    if len(found) > arguments.n:
        note(f"These are the latest {arguments.n}; -n 0 shows all.")
    return None


def _rename(invocation: Invocation, arguments: Namespace) -> None:
    if arguments.new is None:
        raise ClawminiError("give the chat's name, and then its new one")
    with invocation.database(write=True) as db:
        name = stored.rename(db, arguments.name, arguments.new)
    note(f'Renamed "{arguments.name}" to "{name}"')
    for job, values in (invocation.setting("jobs") or {}).items():
        if values["chat"] == arguments.name != name:
            note(f'warning: the job "{job}" still writes to "{arguments.name}"; change its "chat" setting')


def _delete(invocation: Invocation, arguments: Namespace) -> None:
    from clawmini.history import deleting, importing, schema

    if (arguments.name is None) == (arguments.before is None) or arguments.new is not None:
        raise ClawminiError("give either a chat's name or --before WHEN")
    path, before = invocation.workspace.database, invocation.parse_past(arguments.before)
    with invocation.database(write=True) as db:
        with importing.if_free(path) as is_free:
            must_wait = not is_free or stored.uncleared(db)
        if must_wait:  # before the chats are chosen, since an import can add subagents
            note("Waiting for an import or an earlier deletion to end")
            importing.end_deletion(db, path)
        if before:
            ids = stored.idle_since(db, before)
        else:
            ids = deleting.with_subagents(db, stored.require(db, arguments.name))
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
        try:
            deleted = deleting.delete_chats(db, path, ids, before)
        except BaseException:
            if stored.uncleared(db):
                note("warning: the text is hidden but not yet erased; the daemon goes on (`clawmini up`)")
            raise
    for backup in schema.backups(path):
        note(f"warning: {backup}, which an upgrade wrote, holds the history as it was then")
    note(f"Deleted {deleted.chats} chat(s) with {deleted.messages} message(s){side if deleted.chats else ''}")
    if deleted.still_in_log:
        note("warning: another program is reading the database; the daemon clears the text once it is done")
        invocation.running_daemon()
    return None
