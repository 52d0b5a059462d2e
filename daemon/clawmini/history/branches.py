"""Tells the branches of a chat apart.

A client that edits a message, or asks for a reply again, leaves two *versions* with one parent. The current
branch takes the version that was gone on from last. All else in a chat belongs to every branch: a
conversation that starts afresh, as after a compaction, replaces nothing.
"""

from collections import defaultdict
from functools import cache, partial
from typing import NamedTuple

from clawmini.history import chats
from clawmini.history.database import COMPACTED, NOT_BACKGROUND, Connection, Record


class Branch(NamedTuple):
    hidden: set[int]  # the messages of the other branches
    versions: dict[int, list[int]]  # for each message that has others, all of them, oldest first


class Branches:
    """Has each chat's current branch, or else the latest one that goes through a given message."""

    def __init__(self, db: Connection, through: int | None = None) -> None:
        self.of = cache(partial(_branch, db, through))

    def is_replaced(self, message: Record, chat_id: int | None = None) -> bool:
        """Tells whether a message is off the branch: that of its own chat, or of one that took it over."""
        return message["id"] in self.of(chat_id or message["chat_id"]).hidden


def _branch(db: Connection, through: int | None, chat_id: int) -> Branch:
    parents, forks = _tree(db, chat_id)
    latest = {row_id: row_id for row_id in parents}  # in all that follows from each message
    if through in latest:
        latest[through] = 2**62
    for row_id, parent_id in reversed(parents.items()):
        if parent_id in latest:
            latest[parent_id] = max(latest[parent_id], latest[row_id])
    hidden = {row_id for fork in forks for row_id in sorted(fork, key=latest.__getitem__)[:-1]}
    for row_id, parent_id in parents.items():
        if parent_id in hidden:
            hidden.add(row_id)
    return Branch(hidden, {row_id: fork for fork in forks for row_id in fork})


def _tree(db: Connection, chat_id: int) -> tuple[dict[int, int], list[list[int]]]:
    """Returns each message's parent from the first fork on, and the versions at each fork."""
    first_fork = """
        SELECT parent_id FROM messages WHERE chat_id = ? AND parent_id IS NOT NULL
        GROUP BY parent_id HAVING count(*) > 1 ORDER BY parent_id LIMIT 1
    """
    # The model of an own chat is sent all of it, whatever the parents say.
    first = None if chats.is_own(db, chat_id) else db.execute(first_fork, (chat_id,)).fetchone()
    if first is None:
        return {}, []
    query = f"""
        SELECT id, parent_id, role = 'assistant', call_id FROM visible_messages
        WHERE chat_id = ? AND id > ? AND parent_id IS NOT NULL AND {NOT_BACKGROUND} ORDER BY id
    """
    rows = db.execute(query, (chat_id, first[0])).fetchall()
    siblings = defaultdict(list)
    for row_id, parent_id, is_reply, call_id in rows:
        # A client that leaves a reply out of its next request has not replaced that reply.
        siblings[parent_id, is_reply].append((row_id, call_id))
    compacted = "SELECT 1 FROM calls WHERE id = ? AND cache_break = ?"
    forks = [
        [row_id for row_id, call_id in group if not db.execute(compacted, (call_id, COMPACTED)).fetchone()]
        for group in siblings.values()
        if len(group) > 1
    ]
    return {row[0]: row[1] for row in rows}, [fork for fork in forks if len(fork) > 1]
