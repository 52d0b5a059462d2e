"""The `sql` and `stats` commands."""

from argparse import Namespace
from collections.abc import Callable
from functools import cache
from typing import Any

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import note, show, show_object, show_table
from clawmini.history import chats
from clawmini.history import sql as queries
from clawmini.names import check_text

Row = dict[str, Any]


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
    from clawmini.history import stats as figures
    from clawmini.history.prices import Prices
    from clawmini.settings.values import PREDEFINED

    invocation = Invocation(arguments).warn()
    since = invocation.parse_past(arguments.since) or ""
    until = invocation.parse_past(arguments.until, whole_day=True) or "~"
    prices = Prices(invocation.settings.providers if invocation.values else PREDEFINED, invocation.workspace)
    with invocation.database() as db:
        among = chats.matching(db, arguments.client, arguments.project)
        if arguments.chat is not None:
            chat_id = chats.require(db, arguments.chat)
            among = [chat_id] if among is None or chat_id in among else []
        calls = list(figures.calls(db, prices, among, since, until))

    @cache
    def day_of(hour: str, quarter: int) -> str:  # every zone's day starts at a quarter of an hour
        return str(invocation.local_time(f"{hour}:{quarter * 15:02}Z"))[:10]

    model_name = cache(lambda *words: "/".join(dict.fromkeys(filter(None, words))))
    names: dict[str, Callable[[figures.Call], str | None]] = {
        "day": lambda call: day_of(call.started_at[:13], int(call.started_at[14:16]) // 15),
        "chat": lambda call: call.chat,
        "model": lambda call: model_name(call.provider, call.model),
        "client": lambda call: call.client,
        "project": lambda call: call.project,
    }
    tables: dict[str, list[Row]] = {}
    for by in [arguments.by] if arguments.by else ["day", "chat", "model", "reason", "break"]:
        if by in names:
            tables[by] = figures.totals(calls, names[by], arguments.n)
        else:
            tables[by] = (
                figures.misses(calls, arguments.n) if by == "break" else figures.misses_by_reason(calls)
            )
    for by, rows in tables.items():
        if arguments.json:
            for row in rows:
                show_object({"by": by} | row)
        elif rows:
            cells = [_cells(invocation, by, row) for row in rows]
            show_table(list(cells[0]), [list(row.values()) for row in cells])
            show()
    if not any(tables.values()):
        note("There is nothing to show for that time")
    elif not arguments.json and any(call.cost is not None for call in calls):
        note("Costs are list prices in US dollars. A + means that some requests have no known price.")


def _cells(invocation: Invocation, by: str, row: Row) -> dict[str, object]:
    """Returns a row as it is printed, by heading."""

    def number(name: str, form: str = "{:,}") -> str | None:
        return None if row[name] is None else form.format(row[name])

    cost = number("cost", "${:,.4f}" if 0 < (row["cost"] or 0) < 1 else "${:,.2f}")
    cost = cost and cost + "+" * bool(row.get("unpriced"))
    if by in ("break", "reason"):
        first = (
            {
                "cache miss": invocation.local_time(row["started_at"]),
                "chat": row["chat"],
                "why": row["reason"],
            }
            if by == "break"
            else {"cache misses, by reason": row["name"], "misses": number("misses")}
        )
        return {**first, "tokens missed": number("missed_tokens"), "extra cost": cost}
    return {
        by: row["name"] or "(none)",
        "requests": number("requests"),
        "failed": number("failed"),
        "tokens in": number("input_tokens"),
        "tokens out": number("output_tokens"),
        "from cache": number("cached_share", "{:.0%}"),
        "first token": number("mean_first_token_ms", "{:,.0f} ms"),
        "cost": cost,
    }
