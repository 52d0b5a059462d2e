"""What every command starts from: its workspace, and the settings in force there."""

import os
from argparse import Namespace
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from clawmini.cli.output import note
from clawmini.errors import ClawminiError
from clawmini.settings.snapshot import read_snapshot, read_source
from clawmini.workspace import Workspace

if TYPE_CHECKING:
    from clawmini.history.database import Connection
    from clawmini.settings.values import Settings
    from clawmini.stamps.moment import Zone


def _find_workspace(named: str | None) -> Workspace:
    workspace = Workspace.named(named) or Workspace.nearest()
    if not os.path.exists(workspace.folder):
        workspace.create()
        note(f"Made a workspace in {workspace.folder}")
    workspace.prepare()
    return workspace


class Context:
    def __init__(self, arguments: Namespace) -> None:
        self.workspace = _find_workspace(arguments.workspace)
        self.error: str | None = None
        self.values: dict[str, Any] | None = None  # the settings as JSON; None if none were ever good
        snapshot = read_snapshot(self.workspace)
        if snapshot and snapshot.source == read_source(self.workspace):
            self.values = snapshot.values
            return
        from clawmini.settings.live import LiveSettings

        try:
            live = LiveSettings(self.workspace)
            self.values, self.error = live.current().values, live.error
        except ClawminiError as error:
            self.error = str(error)

    def warn(self) -> "Context":
        if self.error:
            note(f"warning: {self.error}" + ("; the last good settings stay in force" if self.values else ""))
        return self

    def require_settings(self) -> "Context":
        self._good_values()
        return self.warn()

    def _good_values(self) -> dict[str, Any]:
        if self.values is None:
            raise ClawminiError(str(self.error))
        return self.values

    def setting(self, name: str) -> Any:
        """For a command that also works when no settings were ever good."""
        return (self.values or {}).get(name)

    @cached_property
    def settings(self) -> "Settings":
        from clawmini.settings.values import Settings

        return Settings(self._good_values())

    @cached_property
    def zone(self) -> "Zone":
        from clawmini.settings.zones import zone_for

        return zone_for(self.setting("timezone"))

    def past(self, when: str | None, *, whole_day: bool = False) -> str | None:
        """A time that the user typed, in the database's form."""
        if when is None:
            return None
        from datetime import timedelta

        from clawmini.times import iso, parse_when, system_clock

        return iso(
            parse_when(when, system_clock(), self.zone.rules, ahead=False, day_at=timedelta(days=whole_day))
        )

    def local(self, at: str | None) -> str | None:
        """A time in the database's form, on the workspace's clock."""
        from datetime import datetime

        return at and datetime.fromisoformat(at).astimezone(self.zone.rules).isoformat(" ", "seconds")[:19]

    def database(self, *, write: bool = False) -> "AbstractContextManager[Connection]":
        from clawmini.history import database

        return database.opened(self.workspace.database, write=write, before_migrating=self._stop_older_daemon)

    def _stop_older_daemon(self) -> None:
        """It must not write to tables that change under it."""
        from clawmini.cli.control import stop_if_outdated

        stop_if_outdated(self.workspace)
