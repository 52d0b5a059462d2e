"""Holds the settings in force. A good edit applies to the next request; a broken one changes nothing."""

import contextlib
import os
import stat
import time

from clawmini.errors import ClawminiError
from clawmini.settings.parse import load_settings, parse_settings
from clawmini.settings.snapshot import read_snapshot, write_snapshot
from clawmini.settings.values import Settings
from clawmini.workspace import Workspace

ABSENT_SECONDS = 5.0  # editors remove the file for a moment while they save it
_SETTLED_SECONDS = 0.05  # two saves closer than a file system's tick can share one timestamp


class LiveSettings:
    def __init__(self, workspace: Workspace) -> None:
        self.error: str | None = None
        self._workspace = workspace
        self._version: object = None
        self._settings: Settings | None = None
        # If the file is absent now, its folder tells since when.
        self._absent_since: float | None = time.monotonic() - abs(
            time.time() - os.stat(workspace.folder).st_mtime
        )
        if snapshot := read_snapshot(workspace):
            with contextlib.suppress(ClawminiError):
                self._settings = parse_settings(snapshot.source)
        self.current()

    @property
    def loaded(self) -> Settings:
        """The settings as last read, without a look at the file."""
        if self._settings is None:
            raise ClawminiError(str(self.error))
        return self._settings

    @property
    def is_absent(self) -> bool:
        return self._absent_since is not None

    def current(self) -> Settings:
        """Returns the settings, read again if the file has changed.

        A request calls this, since it can overtake the watcher's event, and an opt-out must not come late.
        """
        try:
            self._refresh()
        except OSError as error:
            self._version = None
            self.error = f"{self._workspace.settings}: {error.strerror}"
        except ClawminiError as error:
            self.error = f"{self._workspace.settings}: {error}"
        return self.loaded

    def _refresh(self) -> None:
        try:
            found = os.stat(self._workspace.settings)
        except FileNotFoundError:
            return self._when_absent()
        version = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if version == self._version:
            return None
        self._absent_since = None
        self._version = version if abs(time.time() - found.st_ctime) > _SETTLED_SECONDS else None
        if not stat.S_ISREG(found.st_mode):
            raise ClawminiError("this is not a file")
        source, settings = load_settings(self._workspace.settings)
        return self._when_absent() if source is None else self._adopt(source, settings)

    def _when_absent(self) -> None:
        if self._absent_since is None:
            self._absent_since, self._version = time.monotonic(), None
        gone = time.monotonic() - self._absent_since >= ABSENT_SECONDS
        if self._version != "absent" and (gone or self._settings is None):
            self._version = "absent"
            self._adopt(None, parse_settings(None))

    def _adopt(self, source: bytes | None, settings: Settings) -> None:
        self._settings, self.error = settings, None
        with contextlib.suppress(OSError):  # a full disk must not undo an opt-out
            write_snapshot(self._workspace, source, settings.values)
