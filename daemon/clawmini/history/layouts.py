"""Lists the messages of each request, in space that grows with the conversation and not with its square.

A layout is a list of runs. `12+3` is the messages 12, 13 and 14. `@0+40` is the first forty messages
of the base call, which is an earlier one of its chat.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count
from operator import ne
from typing import Any, TypeVar

from clawmini.history.database import Connection, Record

T = TypeVar("T")


def shared_start(first: list[Any], second: list[Any]) -> int:
    """Counts the items that two lists have in common at their start."""
    if len(first) > len(second):
        first, second = second, first
    if first == second[: len(first)]:
        return len(first)
    return next(compress(count(), map(ne, first, second)))


def encode(ids: list[int], base: list[int]) -> str:
    if ids and not base and ids == [*range(ids[0], ids[0] + len(ids))]:  # as in nearly every imported call
        return f"{ids[0]}+{len(ids)}"
    done = shared_start(ids, base)
    runs = [f"@0+{done}"] if done else []
    places = {row_id: place for place, row_id in enumerate(base[done:], done)}
    while done < len(ids):
        place, length = places.get(ids[done]), 1
        follows: Sequence[int] = range(2**62) if place is None else base
        start = ids[done] if place is None else place
        most = min(len(ids) - done, len(follows) - start)
        while length < most and ids[done + length] == follows[start + length]:
            length += 1
        runs.append(f"{'' if place is None else '@'}{start}+{length}")
        done += length
    return " ".join(runs)


def runs_of(layout: str) -> Iterator[tuple[bool, range]]:
    """Yields each run's numbers, and whether they are positions in the base rather than ids."""
    for run in layout.split():
        start, _, length = run.removeprefix("@").partition("+")
        yield run.startswith("@"), range(int(start), int(start) + int(length))


def renumber(layout: str, new_ids: Callable[[range], list[int]]) -> str:
    runs = zip(layout.split(), runs_of(layout), strict=True)
    return " ".join(text if in_base else encode(new_ids(run), []) for text, (in_base, run) in runs)


def apply(layout: str, items: list[T], item_for: Callable[[int], T]) -> None:
    """Turns the items of a base call into those of the call with this layout."""
    runs = list(runs_of(layout))
    kept = len(runs.pop(0)[1]) if layout.startswith("@0+") else 0
    items[kept:] = [
        item
        for in_base, run in runs
        for item in (items[run.start : run.stop] if in_base else map(item_for, run))
    ]


def chain(db: Connection, call_id: int) -> list[Record]:
    """Returns the layout and versions of a call and of all that it is based on, oldest first."""
    query = """
        WITH RECURSIVE chain (base_id, layout, versions) AS (
            SELECT base_id, layout, versions FROM calls WHERE id = ?
            UNION ALL
            SELECT calls.base_id, calls.layout, calls.versions
            FROM calls JOIN chain ON calls.id = chain.base_id
        ) SELECT layout, versions FROM chain
    """
    return db.execute(query, (call_id,)).fetchall()[::-1]


def load(db: Connection, call_id: int) -> list[int]:
    """Returns the ids of a call's messages."""
    ids: list[int] = []
    for layout, _ in chain(db, call_id):
        apply(layout, ids, int)
    return ids


class Walk:
    """Gives the ids of one call after another. That is quick for a call that is based on its chat's last."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._last: dict[int, tuple[int, list[int]]] = {}  # by chat: a call and its messages

    def ids_of(self, call: Record) -> list[int]:
        last, ids = self._last.get(call["chat_id"], (None, []))
        if call["base_id"] == last:
            apply(call["layout"], ids, int)
        else:
            ids = load(self._db, call["id"])
        self._last[call["chat_id"]] = call["id"], ids
        return ids


def positions(layout: str) -> dict[int, list[int]]:
    """Returns the places of each message that a call does not have from its base."""
    found: dict[int, list[int]] = {}
    at = 0
    for in_base, run in runs_of(layout):
        for place, message_id in enumerate(() if in_base else run, at):
            found.setdefault(message_id, []).append(place)
        at += len(run)
    return found


def missing(db: Connection, layout: str) -> list[tuple[int, int]]:
    """Returns the ids in a layout that no message has, after their places from its end: -1 is the last."""
    runs, found = list(runs_of(layout)), []
    place, query = -sum(len(run) for _, run in runs), "SELECT id FROM messages WHERE id >= ? AND id < ?"
    for in_base, run in runs:
        if not in_base:
            stored = {row_id for (row_id,) in db.execute(query, (run.start, run.stop))}
            found += [(at, row_id) for at, row_id in enumerate(run, place) if row_id not in stored]
        place += len(run)
    return found


def borrowed(db: Connection, calls: Iterable[Record]) -> Iterator[tuple[int, Record]]:
    """Yields each message that one of the calls holds and another chat owns, with that call."""
    # A message holds those that were merged into it: they have its chain, or no bytes of their own.
    query = """
        WITH RECURSIVE held (id, chat_id, parent_id, key, chain) AS (
            SELECT id, chat_id, parent_id, key, chain FROM messages WHERE id >= ? AND id < ?
            UNION ALL
            SELECT m.id, m.chat_id, m.parent_id, held.key, held.chain
            FROM held JOIN messages AS m ON m.id = held.parent_id
            WHERE m.id < held.id AND held.key NOTNULL
                AND (m.chain = held.chain OR m.key ISNULL AND m.wire ISNULL)
        ) SELECT id FROM held WHERE chat_id != ?
    """
    seen: set[tuple[range, int]] = set()
    for call in calls:
        for in_base, run in runs_of(call["layout"]):
            if not in_base and (run, call["chat_id"]) not in seen:
                seen.add((run, call["chat_id"]))
                for (message_id,) in db.execute(query, (run.start, run.stop, call["chat_id"])):
                    yield message_id, call
