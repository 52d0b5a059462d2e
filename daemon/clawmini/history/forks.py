"""Hands the messages of deleted chats over to the other chats that hold them, as those chats hold them."""

from typing import Any

from msgspec import Struct

from clawmini.formats import FORMATS
from clawmini.history import layouts, messages, search, threads
from clawmini.history.database import BACKGROUND, Connection, Record, next_id, storable
from clawmini.history.threads import Version


class _Loan(Struct):
    """A deleted chat's message, and how other chats hold it."""

    whole_in: Record | None = None  # the first call that holds it as it is stored
    versions: list[tuple[Record, Version]] = []
    merged_into: set[int] = set()  # the messages that hold it as a part of theirs


class Loans:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._loans: dict[int, _Loan] = {}  # by message
        self._revising: set[int] = set()  # the chats that have a version of a loan
        self._walk = layouts.Walk(db)
        self._through = 0
        self._read_new_calls()  # outside any transaction, as this one reads every call

    def are_left(self) -> bool:
        self._read_new_calls()
        return bool(self._loans)

    def hand_one_over(self) -> None:
        """Hands over the newest message, in the transaction that asked whether any are left."""
        _hand_over(self._db, *self._loans.popitem())

    def _read_new_calls(self) -> None:
        query = """
            SELECT id, chat_id, api, base_id, layout, versions FROM visible_calls
            WHERE id > ? AND id <= ? ORDER BY id
        """
        known, after = len(self._loans), self._through
        self._through = next_id(self._db, "calls") - 1  # past the hidden ones too, which can be millions
        for call in self._db.execute(query, (after, self._through)):
            self._read(call)
        if len(self._loans) > known:
            self._loans = dict(sorted(self._loans.items()))

    def _read(self, call: Record) -> None:
        db, positions = self._db, None
        versions = threads.read_versions(call["versions"]) if call["versions"] else []
        by_position = {version.position: version for version in versions}
        query = "SELECT kind, key FROM messages WHERE id = ? AND chat_id IN deleted_chats"
        for message_id, _ in layouts.borrowed(db, [call]):
            if not (stored := db.execute(query, (message_id,)).fetchone()):
                continue
            loan = self._loans.setdefault(message_id, _Loan())
            positions = positions or layouts.positions(call["layout"])
            if message_id not in positions:
                loan.merged_into.add(min(other for other in positions if other > message_id))
                continue
            # Background with the same key differs only in a line that changes by itself, such as the date.
            if any(
                not version or (stored["kind"] in BACKGROUND and stored["key"] == version.key)
                for version in map(by_position.get, positions[message_id])
            ):
                loan.whole_in = loan.whole_in or call
            elif not loan.whole_in:
                self._revising.add(call["chat_id"])
        if call["chat_id"] in self._revising:
            ids = self._walk.ids_of(call)
            for version in versions:
                if version.position < len(ids) and (held := self._loans.get(ids[version.position])):
                    held.versions.append((call, version))
                    held.whole_in = held.whole_in or (None if version.patch else call)


def _hand_over(db: Connection, message_id: int, loan: _Loan) -> None:
    """Gives a message to another chat under the same id, without what every holder has cut from it.

    That chat holds it as it is then stored. So if that one is deleted too, the message is looked at again.
    """
    message = dict(db.execute("SELECT * FROM messages WHERE id = ?", (message_id,)).fetchone())
    if call := loan.whole_in or next((call for call, _ in loan.versions), None):
        chat_id, call_id = call["chat_id"], call["id"]
    elif holder := next((one for one in sorted(loan.merged_into) if _holds(db, one, message)), None):
        owner = "SELECT chat_id, call_id FROM messages WHERE id = ?"
        chat_id, call_id = db.execute(owner, (holder,)).fetchone()
    else:
        return
    message |= {"chat_id": chat_id, "call_id": message["call_id"] and call_id}
    if is_rewritten := bool(loan.versions and message["wire"] and not loan.whole_in):
        message |= _as_first_held(db, message, loan.versions)
        search.forget(db, f"id = {message_id:d}")
    db.execute("DELETE FROM marks WHERE message_id = ?", (message_id,))
    db.execute("DELETE FROM messages WHERE id = ?", (message_id,))
    db.execute(f"INSERT INTO messages VALUES ({', '.join('?' * len(message))})", list(message.values()))
    if is_rewritten and message_id <= search.indexed_through(db):
        search.index_between(db, message_id - 1, message_id)


def _holds(db: Connection, message_id: int, part: dict[str, Any]) -> bool:
    """Tells whether a message still has the text of one that was merged into it."""
    api, json = messages.wire_of(db, message_id)
    text = FORMATS[api].parse(json).with_role(part["role"]).text if api else ""
    return part["content"].strip() in storable(text)


def _as_first_held(
    db: Connection, message: dict[str, Any], versions: list[tuple[Record, Version]]
) -> dict[str, Any]:
    """Returns the columns that make a message its first version, and makes the others patches of that."""
    (call, first), (api, stored) = versions[0], messages.wire_of(db, message["id"])
    json, row = threads.patched(stored, first.patch) or stored, messages.rows(db, [message["id"]])[0]
    for holder, version in versions:
        threads.repatch(db, holder["id"], version.position, row, stored, json)
    # Blocks that were merged into it have rows of their own.
    texts = {part.text for part in FORMATS[api].parse(stored).texts} if api else set()
    merged = {text for text in texts if storable(text) not in message["content"]}
    held = FORMATS[call["api"]].parse(json)
    held = held.with_parts([part for part in held.parts if part.kind != "text" or part.text not in merged])
    stamp_on = [stamp.on for stamp in first.stamps if stamp.moment.at == message["created_at"]]
    return {
        "api": call["api"],
        "wire": f"[{json.decode()}]",
        "content": storable(held.text),
        "tool_calls": messages.tool_calls_of(held),
        "attachments": len(held.attachments),
        "key": message["key"] and first.key,
        "stamp_on": stamp_on[-1] if stamp_on else None,
        "date_line": None,
    }
