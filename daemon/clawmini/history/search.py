"""Full-text search. The index trails the messages a little, and a search makes up the difference."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any

from clawmini.history.database import NOT_BACKGROUND, Connection, transaction, tuples
from clawmini.history.query import Query, Term, words

SEARCHED = f"{NOT_BACKGROUND} AND content != ''"
BLOCK = 1024  # ids; `search_blocks` has the latest time in each block
_WORDS = "CASE WHEN length(content) = length(CAST(content AS BLOB)) THEN content ELSE words(content) END"
STEP_BYTES = 2**17  # of rows that are written while requests may be waiting; it takes a few milliseconds
ROW_BYTES = 1000  # what a row costs besides its text
_MOST_COMPLETIONS = 64


def indexed_through(db: Connection) -> int:
    return int(db.execute("SELECT through_id FROM searchable").fetchone()[0])


def index_between(db: Connection, after: int, through: int) -> None:
    _fill(db, "search", after, through)
    upsert = f"""
        INSERT INTO search_blocks SELECT id / {BLOCK}, max(coalesce(created_at, stored_at)) FROM messages
        WHERE id > ? AND id <= ? GROUP BY 1
        ON CONFLICT (block) DO UPDATE SET latest = max(latest, excluded.latest)
    """
    db.execute(upsert, (after, through))


def _fill(db: Connection, table: str, after: int, through: int) -> None:
    """One statement, so that SQLite does the work without holding Python's lock for each row."""
    insert = f"""
        INSERT INTO {table} (rowid, words)
        SELECT id, {_WORDS} FROM messages WHERE id > ? AND id <= ? AND {SEARCHED}
    """
    db.execute(insert, (after, through))


def index_next(db: Connection, rows: int = -1) -> None:
    """Inside a transaction, indexes that many more messages, or all."""
    after = indexed_through(db)
    query = "SELECT max(id) FROM (SELECT id FROM messages WHERE id > ? ORDER BY id LIMIT ?)"
    if through := db.execute(query, (after, rows)).fetchone()[0]:
        index_between(db, after, through)
        db.execute("UPDATE searchable SET through_id = ?", (through,))


def index_late(db: Connection, ids: list[int]) -> None:
    """Indexes messages that were just stored under reserved ids, if the index has passed those."""
    through = indexed_through(db)
    for _, run in groupby(enumerate(one for one in ids if one <= through), lambda pair: pair[1] - pair[0]):
        adjacent = [one for _, one in run]
        index_between(db, adjacent[0] - 1, adjacent[-1])


def index_some(db: Connection) -> bool:
    """Does one short step of merging or indexing. True if more is left."""
    if merge_some(db, STEP_BYTES):
        return True
    query = "SELECT length(CAST(content AS BLOB)) FROM messages WHERE id > ? ORDER BY id"
    with transaction(db):
        with closing(db.execute(query, (indexed_through(db),))) as sizes:
            rows = rows_in_step((size for (size,) in sizes), STEP_BYTES)
            has_more = bool(sizes.fetchone())
        index_next(db, rows if has_more else -1)
    return has_more


def rows_in_step(sizes: Iterable[int], step_bytes: int) -> int:
    """Counts how many rows of these sizes make one step, which has at least one if there is any."""
    count = 0
    for size in sizes:
        step_bytes -= size + ROW_BYTES
        if count and step_bytes < 0:
            break
        count += 1
    return count


def merge_some(db: Connection, step_bytes: int) -> bool:
    """Does one step of merging the pieces that the index is written in. True if there was any to do."""
    before, pages = db.total_changes, step_bytes // 8192  # which are read as well as written
    db.execute("INSERT INTO search (search, rank) VALUES ('merge', ?)", (pages,))
    return db.total_changes - before > 1


def forget(db: Connection, condition: str) -> None:
    """Inside a transaction, takes messages out of the index, before they are deleted."""
    db.execute(f"""
        INSERT INTO search (search, rowid, words)
        SELECT 'delete', id, {_WORDS} FROM messages
        WHERE {condition} AND +id <= (SELECT through_id FROM searchable) AND {SEARCHED} ORDER BY id
    """)


def purge_some(db: Connection, step_bytes: int) -> bool:
    """Does one step of merging the whole index, which until then holds the words of forgotten messages."""
    return merge_some(db, -step_bytes)  # with a positive count, a few new pieces can end the merge early


def prepare(db: Connection, query: Query) -> None:
    """Readies a connection for a search. A new table or function makes SQLite compile all statements anew."""
    if not db.execute("SELECT 1 FROM sqlite_temp_master WHERE name = 'recent'").fetchone():
        db.create_function("words", 1, words, deterministic=True)
        db.execute(
            "CREATE VIRTUAL TABLE IF NOT EXISTS temp.vocabulary USING fts5vocab (main, search, instance)"
        )
        definition = db.execute("SELECT sql FROM sqlite_master WHERE name = 'search'").fetchone()[0]
        db.execute(definition.replace("search", "temp.recent", 1))  # for what the index has not reached
    if query.literals:
        db.create_function("has_literals", 1, query.has_literals)


def newest_first(
    db: Connection, query: Query, condition: str, values: dict[str, Any], ids: range, within: str | None
) -> Iterator[list[int]]:
    """Yields lists of the ids of the messages that hold a query's words and meet a condition, latest first.

    The index is in the order of ids, and an import gives old messages new ids. So it is read in blocks,
    the one with the latest message first, and a hit waits until no unread block can hold a later one.
    Blocks with no message that meets `within` are passed over.
    This must run after `prepare`, in a transaction, whose rollback empties the temporary table.
    """
    terms = [term for term in query.terms if term.is_indexed]
    matches = {
        "recent": " AND ".join(map(_phrase, terms)),
        "search": " AND ".join(_completed(db, term) for term in terms),
    }

    def hits(table: str, start: int, stop: int) -> list[tuple[str, int]]:
        select = f"""
            SELECT coalesce(created_at, stored_at), m.id
            FROM {table} (:match) AS hit CROSS JOIN visible_messages AS m ON m.id = hit.rowid
            WHERE hit.rowid >= :start AND hit.rowid < :stop AND {condition}
        """
        asked = {"match": matches[table], "start": max(start, ids.start), "stop": min(stop, ids.stop)}
        return tuples(db, select, **values | asked).fetchall()

    listing = f"""
        SELECT block, latest FROM search_blocks WHERE block BETWEEN ? AND ? AND latest >= ?
        {f"AND block IN (SELECT id / {BLOCK} FROM messages WHERE {within})" if within else ""} ORDER BY 2 DESC
    """
    blocks = db.execute(listing, (ids.start // BLOCK, ids.stop // BLOCK, values["since"] or "")).fetchall()
    waiting, done = [], 0
    if (indexed := max(indexed_through(db), ids.start - 1)) < ids.stop - 1:
        _fill(db, "recent", indexed, ids.stop)
        waiting = hits("recent", ids.start, ids.stop)
    while blocks or waiting:
        count = 1 + done // 4  # one block is enough for a common word, and a rare one takes few queries
        batch, blocks, done = sorted(block for block, _ in blocks[:count]), blocks[count:], done + count
        for _, adjacent in groupby(enumerate(batch), lambda pair: pair[1] - pair[0]):
            run = [block for _, block in adjacent]
            waiting += hits("search", run[0] * BLOCK, (run[-1] + 1) * BLOCK)
        waiting.sort()
        left = bisect_right(waiting, blocks[0]["latest"], key=itemgetter(0)) if blocks else 0
        if ready := [row_id for _, row_id in reversed(waiting[left:])]:
            del waiting[left:]
            yield ready


def _phrase(term: Term) -> str:
    return '"' + words(term.text).replace('"', '""') + '"' + "*" * term.is_prefix


def _completed(db: Connection, term: Term) -> str:
    """Spells a prefix out as the words that start with it: for a prefix, FTS5 reads all hits at once."""
    if not term.is_prefix or words(term.text) != term.text:
        return _phrase(term)
    completions, start = [f'"{term.text}"'], f"{term.text}\1"
    while len(completions) < _MOST_COMPLETIONS:
        found = db.execute("SELECT term FROM vocabulary WHERE term >= ? LIMIT 1", (start,)).fetchone()
        if not (found and found[0].startswith(term.text)):
            return f"({' OR '.join(completions)})"
        completions.append(f'"{found[0]}"')
        start = f"{found[0]}\1"
    return _phrase(term)
