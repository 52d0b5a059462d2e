"""The settings in force. A good edit applies to the next request; a broken one changes nothing."""

import contextlib
import os
import time

from clawmini.errors import ClawminiError
from clawmini.settings.parse import parse_settings, validate_settings
from clawmini.settings.snapshot import Snapshot, read_snapshot, read_source, write_snapshot
from clawmini.settings.values import Settings
from clawmini.workspace import Workspace

ABSENT_SECONDS = 5.0  # editors remove the file for a moment while they save it
_SETTLED_SECONDS = 0.05  # two saves closer than a file system's tick can share one timestamp


class LiveSettings:
    def __init__(self, workspace: Workspace) -> None:
        self.error: str | None = None
        self._workspace = workspace
        self._version: object = None
        self._source: bytes | None = None
        self._settings: Settings | None = None
        # If the file is absent now, its folder tells since when.
        self._absent_since: float | None = time.monotonic() - abs(
            time.time() - os.stat(workspace.folder).st_mtime
        )
        if snapshot := read_snapshot(workspace):
            with contextlib.suppress(ClawminiError):
                self._settings = validate_settings(snapshot.values)
        self.current()

    def current(self) -> Settings:
        """Looks at the file each time: no event comes for a symlink's target, and one can come late."""
        try:
            self._refresh()
        except OSError as error:
            self._version = self._source = None
            self.error = f"{self._workspace.settings}: {error.strerror}"
        if self._settings is None:
            raise ClawminiError(str(self.error))
        return self._settings

    def _refresh(self) -> None:
        try:
            found = os.stat(self._workspace.settings)
        except FileNotFoundError:
            return self._when_absent()
        version = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if version == self._version:
            return None
        source = read_source(self._workspace)
        if source is None:
            return self._when_absent()
        self._absent_since = None
        self._version = version if abs(time.time() - found.st_ctime) > _SETTLED_SECONDS else None
        if source != self._source:
            self._source = source
            try:
                self._adopt(parse_settings(source))
            except ClawminiError as error:
                self.error = f"{self._workspace.settings}: {error}"
        return None

    def _when_absent(self) -> None:
        if self._absent_since is None:
            self._absent_since = time.monotonic()
        gone = time.monotonic() - self._absent_since >= ABSENT_SECONDS
        if self._version != "absent" and (gone or self._settings is None):
            self._version, self._source = "absent", None
            self._adopt(validate_settings({}))

    def _adopt(self, settings: Settings) -> None:
        self._settings, self.error = settings, None
        with contextlib.suppress(OSError):  # a full disk must not undo an opt-out
            write_snapshot(self._workspace, Snapshot(self._source, settings.values))
