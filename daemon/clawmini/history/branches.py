"""Tells the branches of a chat apart.

A client that edits a message, or asks for a reply again, leaves two *versions* with one parent. The current
branch takes the version that was gone on from last. All else in a chat belongs to every branch: a
conversation that starts afresh, as after a compaction, replaces nothing.
"""

from collections import defaultdict
from functools import cache, partial
from typing import NamedTuple

from clawmini.history import layouts
from clawmini.history.database import COMPACTED, NOT_BACKGROUND, UNSEEN, Connection, Record, tuples

_SAME_WRAPPING = 40  # characters by which the client's own text around two first messages may differ


class Branch(NamedTuple):
    hidden: set[int]  # the messages of the other branches
    versions: dict[int, list[int]]  # for each message that has others, all of them, oldest first


class _Tree(NamedTuple):
    parents: dict[int, int]  # of each message from the first fork on, oldest first
    forks: list[list[int]]  # the versions at each


class Branches:
    """Has each chat's current branch, and the latest one that goes through a given message."""

    def __init__(self, db: Connection) -> None:
        tree = cache(partial(_tree, db))
        self._branch = cache(lambda chat_id, through: _branch(tree(chat_id), through))

    def of(self, chat_id: int, through: int | None = None) -> Branch:
        current = self._branch(chat_id, None)
        return self._branch(chat_id, through) if through in current.hidden else current

    def is_replaced(self, message: Record) -> bool:
        return message["id"] in self.of(message["chat_id"]).hidden


def _branch(tree: _Tree, through: int | None) -> Branch:
    parents, forks = tree
    latest = {row_id: row_id for row_id in parents}  # in all that follows from each message
    if through in latest:
        latest[through] = 2**62
    for row_id, parent_id in reversed(parents.items()):
        if parent_id in latest and latest[parent_id] < latest[row_id]:
            latest[parent_id] = latest[row_id]
    hidden = {row_id for fork in forks for row_id in sorted(fork, key=latest.__getitem__)[:-1]}
    for row_id, parent_id in parents.items():
        if parent_id in hidden:
            hidden.add(row_id)
    return Branch(hidden, {row_id: fork for fork in forks for row_id in fork})


def _tree(db: Connection, chat_id: int) -> _Tree:
    chat = db.execute("SELECT client FROM chats WHERE id = ? AND client IS NOT NULL", (chat_id,)).fetchone()
    if chat is None:  # the model of an own chat is sent all of it, whatever the parents say
        return _Tree({}, [])
    groups = (_first_messages(db, chat_id, chat["client"]), *_siblings(db, chat_id))
    if not (forks := [group for group in groups if len(group) > 1]):
        return _Tree({}, [])
    # The index holds both columns. A version with no parent is not in it, and gets 0.
    query = "SELECT id, parent_id FROM visible_messages WHERE chat_id = ? AND parent_id NOTNULL AND +id >= ?"
    rows = tuples(db, query, chat_id, min(map(min, forks)))
    return _Tree(dict(sorted((dict.fromkeys(groups[0], 0) | dict(rows)).items())), forks)


def _siblings(db: Connection, chat_id: int) -> list[list[int]]:
    """Groups the messages that share a parent."""
    query = f"""
        SELECT m.id, parent_id, role = 'assistant' FROM (
            SELECT parent_id AS shared FROM messages WHERE chat_id = ?1 AND parent_id IS NOT NULL
            GROUP BY parent_id HAVING count(*) > 1
        ) CROSS JOIN visible_messages AS m ON m.chat_id = ?1 AND parent_id = shared
        LEFT JOIN calls ON calls.id = call_id WHERE {NOT_BACKGROUND} AND cache_break IS NOT ?2 ORDER BY m.id
    """
    groups = defaultdict(list)
    for row_id, parent_id, is_reply in db.execute(query, (chat_id, COMPACTED)):
        # A client that leaves a reply out of its next request has not replaced that reply.
        groups[parent_id, is_reply].append(row_id)
    return list(groups.values())


def _first_messages(db: Connection, chat_id: int, client: str) -> list[int]:
    """Returns the versions of a chat's first message: those that came with the same prompt and context.

    A request that goes on after a compaction has no parent either, but it also holds a summary.
    """
    query = """
        SELECT m.id, call_id, request_digest, length, length(wire) - length(json_quote(content)) AS wrapping
        FROM visible_messages AS m LEFT JOIN calls ON calls.id = call_id
        WHERE m.chat_id = ?1 AND parent_id IS NULL AND role = 'user' AND kind = 'message'
            AND cache_break IS NOT ?2 AND (versions NOTNULL OR coalesce(request_digest, ?3) = ?3)
        ORDER BY m.id
    """  # format 1, whose calls have no versions, could store a summary as the person's message
    first, *others = db.execute(query, (chat_id, COMPACTED, UNSEEN)).fetchall() or [None]
    if not (first and others):
        return []
    from clawmini.clients import PROFILES  # here, as few commands get this far

    # A script may send unrelated questions under one session id.
    is_imported = first["request_digest"] in (None, UNSEEN)
    if not (is_imported or any(one.name == client and one.session_headers for one in PROFILES)):
        return []
    background = set(layouts.load(db, first["call_id"])) - {first["id"]}
    return [
        row["id"]
        for row in (first, *others)
        if row["length"] == first["length"]
        and abs((row["wrapping"] or 0) - (first["wrapping"] or 0)) <= _SAME_WRAPPING
        and set(layouts.load(db, row["call_id"])) - {row["id"]} <= background
    ]
