"""Stores when each job was last due, and what came of its runs."""

from clawmini.history.database import Connection, Record
from clawmini.history.tables import table


def last_due(db: Connection, job: str, rhythm: str) -> str | None:
    """Returns None if the job is new, or had another rhythm."""
    found = db.execute(
        "SELECT last_due FROM schedules WHERE job = ? AND rhythm = ?", (job, rhythm)
    ).fetchone()
    return found[0] if found else None


def set_last_due(db: Connection, job: str, rhythm: str, due: str) -> None:
    table(db, "schedules").insert({"job": job, "rhythm": rhythm, "last_due": due}, replace=True)


def keep_schedules(db: Connection, names: set[str]) -> None:
    """Forgets every other job. A daemon with none to forget does not import sqlite-utils for this."""
    for job in {job for (job,) in db.execute("SELECT job FROM schedules")} - names:
        table(db, "schedules").delete(job)


def start(db: Connection, job: str, due: str | None, now: str) -> int | None:
    """Records a run as running, and returns its id. Returns None if it was recorded before."""
    runs = table(db, "runs")
    if runs.count_where("job = ? AND due_at = ?", (job, due)):
        return None
    return runs.insert({"job": job, "due_at": due, "started_at": now, "outcome": "running"}).last_rowid


def end(db: Connection, run_id: int, outcome: str, error: str | None) -> None:
    table(db, "runs").update(run_id, {"outcome": outcome, "error": error})


def interrupt_running(db: Connection) -> None:
    db.execute("UPDATE runs SET outcome = 'interrupted' WHERE outcome = 'running'")


def last(db: Connection, job: str) -> Record | None:
    query = "SELECT started_at, outcome, error FROM runs WHERE job = ? ORDER BY id DESC LIMIT 1"
    found: Record | None = db.execute(query, (job,)).fetchone()
    return found
