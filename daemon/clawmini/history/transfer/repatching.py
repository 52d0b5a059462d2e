"""Keeps an export's calls exact where this workspace has the same message with other bytes.

That happens once a deletion has rewritten a message that a fork shares, here or where the export was made.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from clawmini.history import layouts, messages, threads
from clawmini.history.database import Connection, Record
from clawmini.history.importing import Steps
from clawmini.history.messages import Row


def repatch_calls(steps: Steps, call_ids: range) -> None:
    """Makes the versions in calls that were just copied from the staging tables fit the stored messages."""
    db = steps.db
    if not (call_ids and (differing := _differing(db))):
        return
    walk = layouts.Walk(db)

    def repatch(some: Sequence[int]) -> None:
        query = "SELECT * FROM calls WHERE id BETWEEN ? AND ? AND versions NOTNULL ORDER BY id"
        for call in db.execute(query, (some[0], some[-1])).fetchall():
            ids = walk.ids_of(call)
            for at in _own_positions(call):
                if at < len(ids) and (found := differing.get(ids[at])):
                    row, in_file, stored = found
                    threads.repatch(db, call["id"], at, row, in_file, stored)

    steps.run(call_ids, repatch)


def _differing(db: Connection) -> dict[int, tuple[Row, bytes, bytes]]:
    """Returns such messages by their id here: the row and the JSON in the file, and the JSON here."""
    query = f"""
        SELECT new.*, known FROM (SELECT {messages.ROW}, uid FROM new_messages) AS new
        JOIN messages_uids USING (uid) CROSS JOIN main.messages AS m ON m.id = known
        WHERE json != CAST(m.wire AS BLOB)
    """
    return {
        one["known"]: (
            replace(messages.row_of(one), key=one["key"] and bytes.fromhex(one["key"])),
            one["json"][1:-1],
            messages.wire_of(db, one["known"])[1],
        )
        for one in db.execute(query)
    }


def _own_positions(call: Record) -> set[int]:
    """Returns the positions at which a call does not take over what its base held."""
    listed = (at for places in layouts.positions(call["layout"]).values() for at in places)
    return {*listed, *(version.position for version in threads.read_versions(call["versions"]))}
