"""Watches settings.json with watchdog, so that an edit reaches an idle daemon's jobs and port."""

import logging
import os
from collections.abc import Callable

from watchdog import events
from watchdog.observers import Observer

log = logging.getLogger(__name__)

# Not the open and close events: reading the file raises those.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
]


class Watcher(events.FileSystemEventHandler):
    """Calls `changed`, from another thread, when a file or the target of its symlink is saved."""

    def __init__(self, path: str, changed: Callable[[], object]) -> None:
        self._path, self._changed = path, changed
        self._names: set[str] = set()
        self._folders: set[str] = set()
        self._problem: str | None = None
        self._observer = Observer()
        self._observer.start()

    def watch(self) -> bool:
        """Watches the folders where the file is now, and returns False if one cannot be watched."""
        paths = {self._path, os.path.realpath(self._path)}
        self._names = {os.path.basename(path) for path in paths}
        # Folders are watched, as a save by rename replaces the file.
        folders = {os.path.realpath(os.path.dirname(path)) for path in paths}
        # A target's folder is always watched anew: a checkout can replace it, which ends its watch.
        if folders == self._folders and len(folders) == 1:
            return True
        self._observer.unschedule_all()
        self._folders = set()
        try:
            for folder in sorted(filter(os.path.isdir, folders)):
                self._observer.schedule(self, folder, event_filter=_CHANGES)
                self._folders.add(folder)
        except OSError as error:
            if error.strerror != self._problem:  # inotify has limits for each user
                log.warning("cannot watch the settings (%s), so they are polled", error.strerror)
            self._problem = error.strerror
        return self._folders == folders

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if self._names & {os.path.basename(event.src_path), os.path.basename(event.dest_path)}:
            self._changed()

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
