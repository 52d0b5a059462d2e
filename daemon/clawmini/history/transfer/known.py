"""Finds which messages of another tool's transcript are stored already.

One that was imported has the same uid. One that the gateway recorded, or that a fork copied from another
file, has the same provider's id or the same words. Each stored row stands for one message at most.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from datetime import datetime, timedelta

from msgspec import Struct

from clawmini.formats.message import Message, digest
from clawmini.formats.reply import Usage
from clawmini.history.database import NOT_BACKGROUND, Connection, storable
from clawmini.stamps.moment import Moment

_SLACK = timedelta(minutes=1)  # between a client's time for a message and the gateway's
_MOST_COPIES = 20  # of one reply; a server that gives all replies one id would have every chat loaded


class Stored(Struct, gc=False):
    id: int
    chat_id: int
    parent_id: int | None
    at: datetime
    look: Hashable
    evidence: str | None
    stamp: Moment | None


class Known:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._chats: set[int] = set()
        self._rows: dict[Hashable, list[Stored]] = defaultdict(list)  # by id, uid, evidence and look
        self._unclaimed: set[int] = set()
        self._answers: set[int] = set()  # the replies that have a call
        self._side_calls: Counter[tuple[int | None, int | None]] = Counter()

    @property
    def is_empty(self) -> bool:
        return not self._chats

    def load(self, chat_id: int | None) -> None:
        if chat_id is None or chat_id in self._chats:
            return
        self._chats.add(chat_id)
        query = f"""
            SELECT id, uid, parent_id, coalesce(display_role, role), iif(role = 'tool', '', content),
                tool_calls, evidence, stamp_on, stored_at,
                created_at, timezone, utc_offset, abbreviation, elapsed
            FROM messages WHERE chat_id = ? AND {NOT_BACKGROUND} ORDER BY id
        """
        for record in self._db.execute(query, (chat_id,)):
            row_id, uid, parent_id, role, text, calls, evidence, stamp_on, stored_at, *when = record
            look = _look(role, text, [call["name"] for call in json.loads(calls or "[]")], parent_id)
            at, stamp = datetime.fromisoformat(when[0] or stored_at), Moment(*when) if stamp_on else None
            row = Stored(row_id, chat_id, parent_id, at, look, evidence, stamp)
            for name in filter(None, (row_id, uid, evidence, look)):
                self._rows[name].append(row)
            self._unclaimed.add(row_id)
        query = "SELECT reply_id, side, input_tokens, output_tokens FROM calls WHERE chat_id = ?"
        for reply_id, side, input_tokens, output_tokens in self._db.execute(query, (chat_id,)):
            self._answers.add(reply_id)
            self._side_calls[input_tokens, output_tokens] += side

    def load_related(self, evidence: list[str], response_ids: list[str]) -> None:
        """Loads the chats that hold any of these replies, whatever their session."""
        query = f"""
            SELECT chat_id FROM json_each(?) CROSS JOIN messages AS m
            ON m.id IN (SELECT id FROM visible_messages WHERE evidence = value LIMIT {_MOST_COPIES})
            UNION SELECT chat_id FROM json_each(?) CROSS JOIN calls AS c
            ON c.id IN (SELECT id FROM visible_calls WHERE response_id = value LIMIT {_MOST_COPIES})
        """
        if evidence or response_ids:
            for (chat_id,) in self._db.execute(
                query, (json.dumps(evidence), json.dumps(response_ids))
            ).fetchall():
                self.load(chat_id)

    def claim(
        self,
        uid: str,
        message: Message,
        at: datetime | None,
        chat_id: int | None,
        parent_id: int | None,
        *,
        is_own: bool,
    ) -> Stored | None:
        """Returns the stored row of a message. `is_own` says that no other chat can hold it.

        Messages must come in the order of their conversation.
        """
        if not self._rows:
            return None
        row = self._rows[uid][0] if uid in self._rows else self._alike(message, at, chat_id, parent_id)
        if not row or (is_own and row.chat_id != chat_id):
            return None
        self._unclaimed.discard(row.id)
        return row

    def _alike(
        self, message: Message, at: datetime | None, chat_id: int | None, parent_id: int | None
    ) -> Stored | None:
        look = _look(message.role, storable(message.text), [call.name for call in message.calls], parent_id)
        for row in self._rows.get(evidence := message.evidence, ()):
            is_same = row.chat_id == chat_id or row.look == look or message.role == "tool"
            if is_same and row.id in self._unclaimed:
                return row
        alike = [
            row
            for row in self._rows.get(look, ())
            if row.id in self._unclaimed
            and not (evidence and row.evidence)  # it is another one
            and (not at or at <= row.at + _SLACK)  # nothing is stored before it is written
            and (row.parent_id not in self._unclaimed or (at and at >= row.at - _SLACK))  # a later "yes"
        ]
        return min(alike, key=lambda row: (row.chat_id != chat_id, row.parent_id != parent_id), default=None)

    def leading_to(self, uids: Iterable[str]) -> list[Stored]:
        """Returns the first of these messages that is stored, with its ancestors, oldest first."""
        row, line = next((self._rows[uid][0] for uid in uids if uid in self._rows), None), []
        while row:
            line.append(row)
            row = self._rows.get(row.parent_id, [None])[0] if (row.parent_id or row.id) < row.id else None
        return line[::-1]

    def has_call(self, reply: Stored) -> bool:
        return reply.id in self._answers

    def claim_side_call(self, usage: Usage) -> bool:
        self._side_calls[usage.input_tokens, usage.output_tokens] -= 1
        return self._side_calls[usage.input_tokens, usage.output_tokens] >= 0


def _look(role: str, text: str, tools: list[str], parent_id: int | None) -> Hashable:
    """A client adds to a tool's result as it sends it, so that is known by its place."""
    return ("after", parent_id) if role == "tool" else digest(role, text.strip(), *tools)
