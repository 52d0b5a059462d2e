"""Works out which run of a job is owed, from its schedule and the last time that it was due."""

from datetime import datetime, timedelta
from typing import NamedTuple

from clawmini.history import runs
from clawmini.history.database import Connection
from clawmini.settings.schedule import Schedule, parse_schedule
from clawmini.settings.values import Job
from clawmini.stamps.moment import Zone

GRACE = timedelta(hours=6)  # a morning's job is still of use at noon, but not in the evening
_FIRST_LOOK = timedelta(minutes=1)
_FAR_AHEAD = timedelta(days=1)


class DueRun(NamedTuple):
    due: datetime
    missed: bool


class JobState(NamedTuple):
    schedule: Schedule
    rhythm: str  # a job starts afresh when this changes, and on no other edit
    last_due: datetime
    is_new: bool

    def owed(self, now: datetime) -> DueRun | None:
        """Returns the latest run that has come due since `last_due`. Earlier ones do not count."""
        first = self.schedule.next(self.last_due, self.last_due)
        if first is None or first > now:
            return None
        # Look back ever further, so that a month asleep costs no more than a minute.
        back, latest = _FIRST_LOOK, None
        while latest is None:
            due = first if now - back < first else self.schedule.next(first, now - back)
            while due and due <= now:
                latest, due = due, self.schedule.next(due, due)
            back *= 2
        return DueRun(latest, missed=now - latest > GRACE or not self.schedule.active(now))

    def next_run(self, now: datetime) -> datetime | None:
        """Returns when the job runs next, which is in the past if that run is still owed."""
        owed = self.owed(now)
        return (
            owed.due
            if owed and not owed.missed
            else self.schedule.next(owed.due if owed else self.last_due, now)
        )


def job_state(db: Connection, name: str, job: Job, zone: Zone, now: datetime) -> JobState:
    """Reads a job's state from the database. A new job counts from now."""
    schedule = parse_schedule(job.cron, job.every, job.active_hours, zone.rules)
    rhythm = f"{schedule.rhythm} in {zone.name}" if job.cron else f"every {schedule.rhythm}"
    stored = runs.last_due(db, name, rhythm)
    last_due = stored and datetime.fromisoformat(stored)
    # A time far ahead was left by a wrong clock, and would silence the job until then.
    if not last_due or last_due > now + _FAR_AHEAD:
        return JobState(schedule, rhythm, now.replace(microsecond=now.microsecond // 1000 * 1000), True)
    return JobState(schedule, rhythm, last_due, False)
