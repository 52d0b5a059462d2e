"""The `history` command."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from contextlib import closing
from itertools import islice

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import inert, note, one_line, show, show_object, styled
from clawmini.cli.parser import ALL
from clawmini.history import browse, chats
from clawmini.history.branches import Branches
from clawmini.history.database import Record
from clawmini.history.query import Query
from clawmini.names import check_text

POLL_SECONDS = 0.2
_EXCERPT = 200


def history(arguments: Namespace) -> None:
    invocation = Invocation(arguments).warn()
    query = None if arguments.search is None else Query(check_text(arguments.search, "search"))
    with invocation.database() as db:
        newest = browse.newest_id(db)
        wanted = browse.Filter(
            chat_id=None if arguments.chat is None else chats.require(db, arguments.chat),
            since=invocation.parse_past(arguments.since),
            until=invocation.parse_past(arguments.until, whole_day=True),
            among=chats.matching(db, arguments.client, arguments.project),
            role=arguments.role,
            before_id=newest + 1,
            quiet=arguments.all,
            background=arguments.all,
            replaced=arguments.all,
        )

        reader = browse.Reader(db)

        def show_all(messages: Iterable[Record]) -> None:
            _show(messages, arguments, query, reader.branches)

        def show_every(wanted: browse.Filter) -> None:
            with closing(reader.every(wanted)) as messages:  # before the database, if the reader leaves
                show_all(messages)

        if query:
            with closing(browse.found(db, wanted, query)) as hits:
                first = islice(hits, arguments.n)
                show_all(reversed(list(first)) if arguments.follow else first)
                if sys.stdout.isatty() and next(hits, None):
                    note(f"These are the newest {arguments.n}; -n 0 shows all.")
        elif arguments.n == ALL:
            show_every(wanted)
        else:
            show_all(_last(reader.last(wanted, arguments.n + 1), arguments.n))
        while arguments.follow:
            sys.stdout.flush()
            time.sleep(POLL_SECONDS)
            shown, newest = newest, browse.newest_id(db)
            if newest > shown:
                reader = browse.Reader(db)  # the branches may have changed
                added = wanted._replace(
                    among=chats.matching(db, arguments.client, arguments.project),
                    after_id=shown,
                    before_id=newest + 1,
                    replaced=True,
                )
                if query:
                    show_all(reversed(list(browse.found(db, added, query))))
                else:
                    show_every(added)


def _last(found: list[Record], count: int) -> list[Record]:
    if len(found) > count and sys.stdout.isatty():
        note(f"These are the last {count}; -n 0 shows all.")
    return found[-count:]


def when(message: Record) -> str:
    return str(message["local_time"] or "")[:16] or "time unknown"


def _show(messages: Iterable[Record], arguments: Namespace, query: Query | None, branches: Branches) -> None:
    for message in messages:
        text = query.excerpt(browse.body(message), _EXCERPT) if query else browse.body(message)
        if arguments.json:
            columns = {name: message[name] for name in browse.VIEW_COLUMNS}
            show_object(columns | ({"excerpt": text} if query else {}))
            continue
        colour = "cyan" if "user" in (message["role"], message["display_role"]) else "bold"
        details = f"{when(message)}  {one_line(message['chat'])}"
        if (query or arguments.all) and branches.is_replaced(message):
            details += "  (later replaced)"
        show(f"{styled(browse.speaker(message), colour)}  {styled(details, 'dim')}")
        text = inert(text)
        for start, end in reversed(query.spans(text) if query else []):
            text = text[:start] + styled(text[start:end], "yellow") + text[end:]
        # Indented, so that no message can pass for the heading of another.
        show("".join(f"  {line}\n" for line in text.split("\n")))
