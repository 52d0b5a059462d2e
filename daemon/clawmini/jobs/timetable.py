"""Works out which run of a job is owed, from its schedule and the last time that it was due."""

from datetime import datetime, timedelta
from typing import NamedTuple

from clawmini.history import runs
from clawmini.history.database import Connection
from clawmini.settings.schedule import Schedule, parse_schedule
from clawmini.settings.values import Job
from clawmini.stamps.moment import Zone

GRACE = timedelta(hours=6)  # how late a job may run: a morning's is still useful at noon
_FIRST_LOOK = timedelta(minutes=1)
_FAR_AHEAD = timedelta(days=1)


class DueRun(NamedTuple):
    due: datetime
    missed: bool


class JobState(NamedTuple):
    """A job's schedule, and when it was last due."""

    schedule: Schedule
    rhythm: str  # identifies the schedule; the job counts from now again only when this changes
    last_due: datetime
    is_new: bool

    def owed(self, now: datetime) -> DueRun | None:
        """Returns the latest run that has come due since `last_due`. Earlier ones do not count."""
        first = self.schedule.next(self.last_due, self.last_due)
        if first is None or first > now:
            return None
        # Search backwards in doubling steps, so that a long sleep does not mean visiting every missed run.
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
    # A time far in the future comes from a wrong clock, and would stop the job until then.
    if not last_due or last_due > now + _FAR_AHEAD:
        return JobState(schedule, rhythm, now.replace(microsecond=now.microsecond // 1000 * 1000), True)
    return JobState(schedule, rhythm, last_due, False)
