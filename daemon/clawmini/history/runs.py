"""When each job was last due, and what came of its runs."""

from clawmini.history.database import Connection, Record


def last_due(db: Connection, job: str, rhythm: str) -> str | None:
    """None if the job is new, or had another rhythm."""
    found = db.execute(
        "SELECT last_due FROM schedules WHERE job = ? AND rhythm = ?", (job, rhythm)
    ).fetchone()
    return found[0] if found else None


def set_last_due(db: Connection, job: str, rhythm: str, due: str) -> None:
    db.execute("INSERT OR REPLACE INTO schedules VALUES (?, ?, ?)", (job, rhythm, due))


def keep_schedules(db: Connection, names: set[str]) -> None:
    gone = [tuple(job) for job in db.execute("SELECT job FROM schedules") if job[0] not in names]
    db.executemany("DELETE FROM schedules WHERE job = ?", gone)


def start(db: Connection, job: str, due: str | None, now: str, outcome: str) -> int | None:
    """None if that run was recorded before."""
    insert = "INSERT OR IGNORE INTO runs (job, due_at, started_at, outcome) VALUES (?, ?, ?, ?)"
    added = db.execute(insert, (job, due, now, outcome))
    return added.lastrowid if added.rowcount else None


def end(db: Connection, run_id: int, outcome: str, error: str | None) -> None:
    db.execute("UPDATE runs SET outcome = ?, error = ? WHERE id = ?", (outcome, error, run_id))


def interrupt_running(db: Connection) -> None:
    db.execute("UPDATE runs SET outcome = 'interrupted' WHERE outcome = 'running'")


def last(db: Connection, job: str) -> Record | None:
    query = "SELECT started_at, outcome, error FROM runs WHERE job = ? ORDER BY id DESC LIMIT 1"
    found: Record | None = db.execute(query, (job,)).fetchone()
    return found
