"""Which messages each request held, in space that grows with the conversation and not with its square.

A layout is a list of runs. `12+3` is the messages 12, 13 and 14. `@0+40` is the first forty messages
of the base call, which is the one before it in its chat.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count
from operator import ne
from typing import Any, NamedTuple

from clawmini.history.database import Connection, Record
from clawmini.recent import Recent

_SHORTEST_CHAIN = 64
_MOST_IDS = 200_000


class Layout(NamedTuple):
    ids: list[int]
    chain: int  # how many base calls must be read to get it


def shared_start(first: list[Any], second: list[Any]) -> int:
    """How many items two lists have in common at their start."""
    if len(first) > len(second):
        first, second = second, first
    if first == second[: len(first)]:
        return len(first)
    return next(compress(count(), map(ne, first, second)))


def encode(ids: list[int], base: list[int]) -> str:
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
    """Each run's numbers, and whether they are positions in the base rather than ids."""
    for run in layout.split():
        start, _, length = run.removeprefix("@").partition("+")
        yield run.startswith("@"), range(int(start), int(start) + int(length))


def renumber(layout: str, new_ids: Callable[[range], list[int]]) -> str:
    runs = zip(layout.split(), runs_of(layout), strict=True)
    return " ".join(text if in_base else encode(new_ids(run), []) for text, (in_base, run) in runs)


def load(db: Connection, call_id: int) -> Layout:
    query = """
        WITH RECURSIVE chain (id, base_id, layout) AS (
            SELECT id, base_id, layout FROM calls WHERE id = ?
            UNION ALL
            SELECT calls.id, calls.base_id, calls.layout FROM calls JOIN chain ON calls.id = chain.base_id
        ) SELECT layout FROM chain
    """
    chain = db.execute(query, (call_id,)).fetchall()
    ids: list[int] = []
    for (layout,) in reversed(chain):
        runs = list(runs_of(layout))
        kept = len(runs.pop(0)[1]) if layout.startswith("@0+") else 0
        ids[kept:] = [n for in_base, run in runs for n in (ids[run.start : run.stop] if in_base else run)]
    return Layout(ids, len(chain) - 1)


def borrowed(db: Connection, calls: Iterable[Record]) -> Iterator[tuple[int, Record]]:
    """Each message that one of the calls holds and another chat owns, with that call."""
    seen: set[tuple[range, int]] = set()
    for call in calls:
        for in_base, run in runs_of(call["layout"]):
            if not in_base and (run, call["chat_id"]) not in seen:
                seen.add((run, call["chat_id"]))
                query = "SELECT id FROM messages WHERE id >= ? AND id < ? AND chat_id != ?"
                for (message_id,) in db.execute(query, (run.start, run.stop, call["chat_id"])):
                    yield message_id, call


class Layouts:
    """The daemon's layouts, with the recent ones kept in memory."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.cache: Recent[int, Layout] = Recent(_MOST_IDS)

    def of(self, call_id: int) -> Layout:
        return self.cache.get(call_id) or self._keep(call_id, load(self._db, call_id))

    def plan(self, call_id: int, ids: list[int], base_id: int | None) -> tuple[int | None, str]:
        """The base and the text to store. A chain of bases gets no longer than the list that it gives."""
        base = self.of(base_id) if base_id else None
        if base is None or base.chain >= max(_SHORTEST_CHAIN, len(ids)):
            base_id, base = None, Layout([], -1)
        self._keep(call_id, Layout(ids, base.chain + 1))
        return base_id, encode(ids, base.ids)

    def _keep(self, call_id: int, layout: Layout) -> Layout:
        return self.cache.keep(call_id, layout, len(layout.ids) + 100)
