"""The `jobs`, `jobs run` and `jobs cancel` commands."""

from argparse import Namespace
from collections.abc import Iterator

from clawmini.cli import daemon_api
from clawmini.cli.invocation import Invocation
from clawmini.cli.output import note, show_table
from clawmini.cli.send import print_turn
from clawmini.errors import ClawminiError
from clawmini.history import reminders, runs
from clawmini.history.database import Connection
from clawmini.jobs.timetable import job_state
from clawmini.server import pidfile
from clawmini.times import iso, system_clock

_COLUMNS = ("name", "chat", "schedule", "next_run", "last_run", "outcome", "detail")


def jobs(arguments: Namespace) -> None:
    invocation = Invocation(arguments).require_settings()
    if arguments.action and not arguments.which:
        raise ClawminiError("give `jobs run NAME` or `jobs cancel ID`")
    if arguments.action == "run":
        print_turn(daemon_api.turn(invocation, "run", job=arguments.which))
    elif arguments.action == "cancel":
        _cancel(invocation, arguments.which)
    else:
        with invocation.database() as db:
            rows = list(_rows(invocation, db))
        if not arguments.json:
            rows = [
                (*row[:3], invocation.local_time(row[3]), invocation.local_time(row[4]), *row[5:])
                for row in rows
            ]
        show_table(_COLUMNS, rows, as_json=arguments.json)
        if rows and not pidfile.find(invocation.workspace):
            note("The daemon is stopped, so nothing runs; `clawmini up` starts it")


def _rows(invocation: Invocation, db: Connection) -> Iterator[tuple[str | None, ...]]:
    now = system_clock()
    for name, job in invocation.settings.jobs.items():
        due = job_state(db, name, job, invocation.zone, now).next_run(now)
        schedule = (job.cron or f"every {job.every}") + (f", {job.active_hours}" if job.active_hours else "")
        yield (
            name,
            job.chat,
            schedule,
            iso(due) if due else None,
            *(runs.last(db, name) or (None, None, None)),
        )
    for reminder in reminders.waiting(db):
        yield str(reminder.id), reminder.chat, reminder.kind, reminder.due_at, None, None, reminder.text[:200]


def _cancel(invocation: Invocation, which: str) -> None:
    if which in invocation.settings.jobs:
        raise ClawminiError(f'"{which}" is a job; remove it from {invocation.workspace.settings}')
    with invocation.database(write=True) as db:
        if not (which.isascii() and which.isdigit() and reminders.take(db, int(which[:18]))):
            raise ClawminiError(f"no reminder {which[:40]} is waiting; `clawmini jobs` lists those that are")
    note(f"Cancelled reminder {which}")
