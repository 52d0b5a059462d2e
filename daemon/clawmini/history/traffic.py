"""When each client was last seen, and how many of its model requests passed unstamped."""

from clawmini.history.database import Connection, Record
from clawmini.history.tables import table


def count_unstamped(db: Connection, client: str, reason: str, now: str) -> None:
    counts = table(db, "unstamped")
    before = sum(row["requests"] for row in counts.rows_where("client = ? AND reason = ?", (client, reason)))
    counts.insert({"client": client, "reason": reason, "requests": before + 1, "last_at": now}, replace=True)


def unstamped(db: Connection) -> list[Record]:
    return db.execute("SELECT client, reason, requests, last_at FROM unstamped ORDER BY 1, 2").fetchall()


def last_seen(db: Connection) -> dict[str, str]:
    """Returns the time of each client's last model request, stamped or not."""
    query = """
        SELECT client, max(at) FROM (
            SELECT client, active_at AS at FROM chats WHERE client IS NOT NULL AND active_at IS NOT NULL
            UNION ALL SELECT client, last_at FROM unstamped
        ) GROUP BY client
    """
    return dict(db.execute(query).fetchall())
