"""Delivers reminders, and what chats send to each other.

A reminder is removed in the same transaction that stores it as a message, so it arrives exactly once.
"""

import logging
from datetime import datetime, timedelta

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from clawmini.chats.service import ChatService, Submission
from clawmini.chats.tools import spell_out
from clawmini.errors import ClawminiError
from clawmini.history import reminders
from clawmini.history.database import Connection
from clawmini.history.reminders import Reminder
from clawmini.history.store import Store
from clawmini.jobs.notifications import Notifier
from clawmini.jobs.tasks import Tasks
from clawmini.settings.live import LiveSettings
from clawmini.settings.values import Settings
from clawmini.settings.zones import zone_for
from clawmini.stamps.style import OFF
from clawmini.times import Clock, iso

log = logging.getLogger(__name__)

_NOTICEABLY_LATE = timedelta(minutes=2)


def due_in_words(due: datetime, settings: Settings) -> str:
    """Says when a late message was due, or just "earlier" if stamps are off."""
    return "earlier" if settings.style.name == OFF else spell_out(due, zone_for(settings.timezone))


class ReminderDispatcher:
    """Sends each waiting reminder to its chat when it is due."""

    def __init__(
        self,
        settings: LiveSettings,
        store: Store,
        service: ChatService,
        clock: Clock,
        scheduler: AsyncIOScheduler,
        tasks: Tasks,
        notifier: Notifier,
    ) -> None:
        self._settings, self._store, self._service, self._clock = settings, store, service, clock
        self._scheduler, self._tasks, self._notifier = scheduler, tasks, notifier
        self._notified: set[int] = set()  # so that a delivery that is tried again notifies only once

    def dispatch(self) -> None:
        """Delivers what is due, and sets the scheduler for the next."""
        if self._tasks.closed:
            return
        now = iso(self._clock())
        for reminder in self._store.read(lambda db: reminders.waiting(db, due_by=now)):
            self._tasks.start(reminder.id, self._deliver(reminder))
        if due := self._store.read(lambda db: reminders.next_due(db, now)):
            at = datetime.fromisoformat(due)
            self._scheduler.add_job(self._on_due, "date", run_date=at, id="reminders", replace_existing=True)

    async def _on_due(self) -> None:
        self.dispatch()

    async def _deliver(self, reminder: Reminder) -> None:
        """Sends one reminder. If it is a subagent's task, the reply becomes a reminder for the parent."""
        result: Reminder | None = None

        def claim(db: Connection) -> bool:
            nonlocal result
            taken = reminders.take(db, reminder.id)
            if taken and reminder.reply_to:
                # The parent gets this result if the daemon stops before the subagent has finished.
                result = reminders.add(db, self._result_of(reminder, "It was interrupted."))
                self._tasks.busy.add(result.id)
            return taken

        submission = Submission(
            reminder.chat, self._text_of(reminder), reminder.kind, depth=reminder.depth, claim=claim
        )
        # The notification does not wait for the model.
        if reminder.kind == "reminder" and reminder.id not in self._notified:
            self._notified.add(reminder.id)
            self._notifier.notify(f"Reminder in {reminder.chat}", reminder.text)
        if reminder.kind == "message":  # a person's, which was waiting its turn when the daemon died
            submission.at = datetime.fromisoformat(reminder.due_at)
        try:
            try:
                outcome = await self._service.say(submission)
                text = outcome.text if outcome else ""
            except ClawminiError as error:
                if not submission.stored:
                    raise
                log.warning("reminder %d was delivered, but the model did not answer", reminder.id)
                text = f"It failed: {error}"
            if held := result:
                await self._store.write(
                    lambda db: reminders.reword(db, held.id, self._result_of(reminder, text).text)
                )
        finally:
            self._tasks.busy.discard(result and result.id)
        self._notified.discard(reminder.id)
        self.dispatch()

    def _result_of(self, task: Reminder, text: str) -> Reminder:
        words = f'Result from the subagent "{task.chat}": {text}'
        return Reminder("result", task.reply_to or "", iso(self._clock()), words, task.depth + 1)

    def _text_of(self, reminder: Reminder) -> str:
        if reminder.kind != "reminder":
            return reminder.text
        settings, due = self._settings.current(), datetime.fromisoformat(reminder.due_at)
        if self._clock() - due < _NOTICEABLY_LATE:
            return f"Reminder: {reminder.text}"
        return f"Reminder (was due {due_in_words(due, settings)}): {reminder.text}"
