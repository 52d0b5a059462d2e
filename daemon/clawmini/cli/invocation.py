"""Gives a command its workspace, settings, database and daemon."""

import os
from argparse import Namespace
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from clawmini.cli.output import note
from clawmini.errors import ClawminiError
from clawmini.settings.snapshot import read_snapshot
from clawmini.workspace import Workspace, read_file

if TYPE_CHECKING:
    from clawmini.history.database import Connection
    from clawmini.server.pidfile import DaemonInfo
    from clawmini.settings.values import Settings
    from clawmini.stamps.moment import Zone


def _find_workspace(named: str | None) -> Workspace:
    workspace = Workspace.named(named) or Workspace.nearest()
    if not os.path.exists(workspace.folder):
        workspace.create()
        note(f"Made a workspace in {workspace.folder}")
    workspace.prepare()
    return workspace


def _is_plain_zone(name: str) -> bool:
    """Recognises the usual value of TZ without zoneinfo, whose import is a tenth of a command's time."""
    path = f"/usr/share/zoneinfo/{name}"
    return os.path.normpath(path) == path and os.path.isfile(path) and read_file(path, 4) == b"TZif"


class Invocation:
    """One call of a command. Each part is loaded when it is first needed."""

    def __init__(self, arguments: Namespace) -> None:
        self.workspace = _find_workspace(arguments.workspace)
        self.error: str | None = None
        self.values: dict[str, Any] | None = None  # the settings as JSON; None if none were ever good
        snapshot = read_snapshot(self.workspace)
        if snapshot and snapshot.is_current(self.workspace):
            self.values = snapshot.values
            return
        from clawmini.settings.live import LiveSettings

        try:
            live = LiveSettings(self.workspace)
            self.values, self.error = live.current().values, live.error
        except ClawminiError as error:
            self.error = str(error)

    def warn(self) -> "Invocation":
        if self.error:
            note(f"warning: {self.error}" + ("; the last good settings stay in force" if self.values else ""))
        if not self.setting("timezone"):
            self._warn_of_zone(os.environ.get("TZ", ""))
        return self

    def _warn_of_zone(self, variable: str) -> None:
        if variable == self.tz_variable and (not variable or _is_plain_zone(variable)):
            return
        from clawmini.settings.zones import variable_problem, zone_for

        if problem := variable_problem(variable):
            note(f"warning: {problem}; {self.zone.name} is used")
        elif (own := zone_for(None).name) != self.zone.name:
            note(
                f"warning: the daemon was started in {self.zone.name}, which is in force; "
                f'for {own}, run `clawmini down` or set "timezone"'
            )

    def require_settings(self) -> "Invocation":
        self._good_values()
        return self.warn()

    def _good_values(self) -> dict[str, Any]:
        if self.values is None:
            raise ClawminiError(str(self.error))
        return self.values

    def setting(self, name: str) -> Any:
        """Returns one setting, or None if no settings were ever valid."""
        return (self.values or {}).get(name)

    @cached_property
    def settings(self) -> "Settings":
        from clawmini.settings.values import Settings

        return Settings(self._good_values())

    @cached_property
    def tz_variable(self) -> str:
        """The TZ in force: the daemon's while one runs, so that commands and stamps agree."""
        own, daemons = os.environ.get("TZ", ""), os.fsdecode(read_file(self.workspace.daemon_tz) or b"")
        if own == daemons:
            return own
        from clawmini.server import pidfile

        return daemons if pidfile.find(self.workspace) else own

    @cached_property
    def zone(self) -> "Zone":
        from clawmini.settings.zones import zone_for

        return zone_for(self.setting("timezone"), self.tz_variable)

    def parse_past(self, when: str | None, *, whole_day: bool = False) -> str | None:
        """Converts a past time that the user typed to the database's form."""
        if when is None:
            return None
        from clawmini.times import iso, system_clock
        from clawmini.typed_times import parse_when

        return iso(parse_when(when, system_clock(), self.zone.rules, ahead=False, end=whole_day))

    def local_time(self, at: str | None) -> str | None:
        """Converts a time from the database's form to the workspace's time zone."""
        from datetime import datetime

        return at and datetime.fromisoformat(at).astimezone(self.zone.rules).isoformat(" ", "seconds")[:19]

    def database(self, *, write: bool = False) -> "AbstractContextManager[Connection]":
        from clawmini.history import schema

        return schema.opened(self.workspace.database, write=write, before_migrating=self._stop_older_daemon)

    def running_daemon(self) -> "DaemonInfo":
        from clawmini.cli.control import running_daemon

        return running_daemon(self.workspace, before_start=self._check_trust)

    def gateway_url(self) -> str:
        """Returns the daemon's URL with its token, and starts the daemon if need be."""
        return f"http://127.0.0.1:{self.running_daemon().port}/{self.workspace.token()}"

    def _check_trust(self) -> None:
        """Refuses to act on settings that may have arrived with a cloned repository."""
        if not self.workspace.trusted() and (effects := self.settings.outside_effects()):
            raise ClawminiError(
                f"{self.workspace.settings} names {', '.join(effects)}; if you trust it, run `clawmini up`"
            )

    def _stop_older_daemon(self) -> None:
        """Stops a daemon of an earlier build, which must not write to tables that change under it."""
        from clawmini.cli.control import stop_if_outdated

        stop_if_outdated(self.workspace)
