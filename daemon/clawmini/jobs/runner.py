"""Runs jobs.

apscheduler only wakes the runner. The database decides whether a run is due, and the run is recorded
there before the model is called, so no sleep, restart or clock change can make it happen twice.
"""

import logging
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

from clawmini.chats.service import ChatService, Submission
from clawmini.chats.tools import spell_out
from clawmini.chats.turn import Tell
from clawmini.errors import ClawminiError, suggest
from clawmini.history import runs
from clawmini.history.database import Connection
from clawmini.history.store import Store
from clawmini.jobs.notifications import Notifier
from clawmini.jobs.reminders import ReminderDispatcher, due_in_words
from clawmini.jobs.tasks import Tasks
from clawmini.jobs.timetable import JobState, job_state
from clawmini.settings.live import LiveSettings
from clawmini.settings.schedule import Schedule
from clawmini.settings.values import Job
from clawmini.settings.zones import zone_for
from clawmini.stamps.moment import Zone
from clawmini.stamps.strip import strip_thinking
from clawmini.times import Clock, iso

log = logging.getLogger(__name__)

RETRY_SECONDS = 300.0  # a machine that has just woken may have no network yet
_NOTICEABLY_LATE = timedelta(minutes=10)


class _Trigger(BaseTrigger):  # type: ignore[misc]
    """Adapts a `Schedule` to apscheduler, whose own cron numbers the days differently and repeats an hour."""

    def __init__(self, schedule: Schedule, last_due: datetime) -> None:
        self._schedule = schedule
        self._last_due = last_due

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        if previous is None:
            return self._schedule.next(self._last_due, self._last_due)
        return self._schedule.next(previous, now)


class Runner:
    """Schedules the jobs in the settings, runs them, and records how each run went."""

    def __init__(self, settings: LiveSettings, store: Store, service: ChatService, clock: Clock) -> None:
        self._settings, self._store, self._service, self._clock = settings, store, service, clock
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        self._planned: tuple[dict[str, Job], Zone] | None = None
        self._tasks = Tasks()
        self._refreshed_at = clock()
        self._notifier = Notifier(settings, self._tasks)
        self._failing: set[str] = set()  # jobs whose failure was notified, and that have not run well since
        self.reminders = ReminderDispatcher(
            settings, store, service, clock, self._scheduler, self._tasks, self._notifier
        )
        self._scheduler.start()
        service.after_turn = self.reminders.dispatch

    async def refresh(self) -> None:
        """Reschedules after a change of the settings or the zone, or a jump of the clock."""
        settings = self._settings.loaded
        wanted = (settings.jobs, zone_for(settings.timezone))
        refreshed_at, self._refreshed_at = self._refreshed_at, self._clock()
        if wanted != self._planned or self._refreshed_at < refreshed_at:
            states = await self._store.write(lambda db: self._save_schedules(db, *wanted))
            self._scheduler.remove_all_jobs()
            for name, state in states.items():
                self._plan(name, state)
            self._planned = wanted
        self.reminders.dispatch()
        self._scheduler.wakeup()

    async def close(self) -> None:
        await self._tasks.close()
        self._scheduler.shutdown(wait=False)

    async def run_now(self, name: str, tell: Tell) -> None:
        known = self._settings.current().jobs
        if name not in known:
            raise ClawminiError(f'there is no job named "{name[:60]}"{suggest(name, list(known))}', 404)
        if name in self._tasks.busy:
            raise ClawminiError(f'the job "{name}" is running already', 409)
        self._tasks.busy.add(name)
        try:
            now = iso(self._clock())
            run_id = await self._store.write(lambda db: runs.start(db, name, None, now))
            await self._run(Submission(known[name].chat, known[name].message, "job", tell=tell), run_id or 0)
        finally:
            self._tasks.busy.discard(name)

    def _save_schedules(self, db: Connection, wanted: dict[str, Job], zone: Zone) -> dict[str, JobState]:
        runs.keep_schedules(db, set(wanted))
        states = {name: job_state(db, name, job, zone, self._clock()) for name, job in wanted.items()}
        for name, state in states.items():
            if state.is_new:
                runs.set_last_due(db, name, state.rhythm, iso(state.last_due))
        return states

    def _plan(self, name: str, state: JobState) -> None:
        trigger = _Trigger(state.schedule, state.last_due)
        self._scheduler.add_job(self._on_job, trigger, [name], id=f"job {name}", replace_existing=True)

    async def _on_job(self, name: str) -> None:
        self._tasks.start(name, self._run_if_owed(name))

    async def _run_if_owed(self, name: str) -> None:
        settings = self._settings.current()
        if (job := settings.jobs.get(name)) is None:
            return
        claimed = await self._store.write(partial(self._claim, name, job, zone_for(settings.timezone)))
        if not claimed:
            return
        await self._store.sync()
        (run_id, due), text = claimed, job.message
        if job.cron and self._clock() - due > _NOTICEABLY_LATE:  # only cron jobs have a set time
            text += f"\n\n(This was due {due_in_words(due, settings)}.)"
        try:
            reply = await self._run(Submission(job.chat, text, "job", retry_seconds=RETRY_SECONDS), run_id)
        except ClawminiError as error:
            log.warning("job %r failed; `clawmini jobs` says why", name)
            if name not in self._failing:
                self._notifier.notify(f"Job {name} failed", str(error))
            self._failing.add(name)
            return
        self._failing.discard(name)
        if reply.strip():
            self._notifier.notify(f"Job {name}", reply)

    def _claim(self, name: str, job: Job, zone: Zone, db: Connection) -> tuple[int, datetime] | None:
        """Records the run that is owed, and returns its id and due time unless it is too late for it."""
        now = self._clock()
        state = job_state(db, name, job, zone, now)
        if not (owed := state.owed(now)):
            return None
        runs.set_last_due(db, name, state.rhythm, iso(owed.due))
        self._plan(name, state._replace(last_due=owed.due))
        run_id = runs.start(db, name, iso(owed.due), iso(now))
        if run_id and owed.missed:
            why = f"it was due {spell_out(owed.due, zone)}, and could not run before {spell_out(now, zone)}"
            runs.end(db, run_id, "missed", why)
        return (run_id, owed.due) if run_id and not owed.missed else None

    async def _run(self, message: Submission, run_id: int) -> str:
        """Sends a job's message and records the outcome. Returns the reply, unless that is a quiet one."""
        outcome, error = "interrupted", None
        try:
            result = await self._service.say(message)
            outcome = "quiet" if result and result.quiet else "ok"
            return strip_thinking(result.text) if result and not result.quiet else ""
        except ClawminiError as failure:
            outcome, error = "failed", str(failure)
            raise
        finally:
            await self._store.write(lambda db: runs.end(db, run_id, outcome, error))
