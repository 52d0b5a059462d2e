"""The `sql` and `stats` commands."""

from argparse import Namespace
from functools import cache

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import note, show, show_object, show_table
from clawmini.history import chats
from clawmini.history import sql as queries
from clawmini.history import stats as figures
from clawmini.history.database import Record
from clawmini.names import check_text


def sql(arguments: Namespace) -> None:
    with Invocation(arguments).warn().database() as db:
        rows = queries.run(db, check_text(arguments.query, "query"))
        show_table(_distinct(next(rows)), rows, as_json=arguments.json)


def _distinct(names: tuple[str, ...]) -> list[str]:
    """Numbers repeated column names, which would be one key in JSON."""
    return [
        f"{name}:{names[:at].count(name)}" if name in names[:at] else name for at, name in enumerate(names)
    ]


def stats(arguments: Namespace) -> None:
    invocation = Invocation(arguments).warn()
    since, until = (
        invocation.parse_past(arguments.since) or "",
        invocation.parse_past(arguments.until, whole_day=True) or "~",
    )
    tables: dict[str, list[Record]] = {}
    with invocation.database() as db:
        db.create_function("day_of", 1, cache(lambda minute: str(invocation.local_time(f"{minute}Z"))[:10]))
        scope = (arguments.chat and chats.require(db, arguments.chat), since, until, arguments.n)
        for by in [arguments.by] if arguments.by else [*figures.GROUPS, "break"]:
            tables[by] = figures.cache_breaks(db, *scope) if by == "break" else figures.totals(db, by, *scope)
    if not any(tables.values()):
        note("There is nothing to show for that time")
    for by, rows in tables.items():
        if arguments.json:
            for row in rows:
                show_object({"by": by} | dict(row))
        elif rows:
            (_show_breaks if by == "break" else _show_totals)(invocation, by, rows)
            show()


def _show_totals(_: Invocation, by: str, rows: list[Record]) -> None:
    def cells(row: Record) -> list[object]:
        counts = [row[name] for name in ("requests", "failed", "input_tokens", "output_tokens")]
        share, wait = row["cached_share"], row["mean_first_token_ms"]
        return [
            row["name"],
            *(None if count is None else f"{count:,}" for count in counts),
            None if share is None else f"{share:.0%}",
            None if wait is None else f"{wait:,.0f} ms",
        ]

    show_table(
        (by, "requests", "failed", "tokens in", "tokens out", "from cache", "first token"), map(cells, rows)
    )


def _show_breaks(invocation: Invocation, _: str, rows: list[Record]) -> None:
    cells = [
        (invocation.local_time(row["started_at"]), row["chat"], row["reason"], row["uncached_tokens"])
        for row in rows
    ]
    show_table(("cache break", "chat", "why", "uncached tokens"), cells)
