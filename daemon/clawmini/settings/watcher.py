"""Tells the daemon that settings.json was saved, for what no request asks about: jobs and the port."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from watchdog import events
from watchdog.observers import Observer

from clawmini.workspace import Workspace

# Not the open and close events: reading the file raises those.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
]


class _Handler(events.FileSystemEventHandler):
    def __init__(self, name: str, changed: Callable[[], object]) -> None:
        self._name = name
        self._changed = changed

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if self._name in (os.path.basename(event.src_path), os.path.basename(event.dest_path)):
            self._changed()


@contextmanager
def watching(workspace: Workspace, changed: Callable[[], object]) -> Iterator[None]:
    """Calls `changed` from another thread. The folder is watched, as a save by rename replaces the file."""
    observer = Observer()
    handler = _Handler(os.path.basename(workspace.settings), changed)
    observer.schedule(handler, workspace.folder, event_filter=_CHANGES)
    observer.start()
    try:
        yield
    finally:
        observer.stop()
        observer.join()
