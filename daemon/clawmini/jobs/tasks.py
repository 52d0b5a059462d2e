"""Runs background tasks, at most one under each name."""

import asyncio
import logging
from collections.abc import Coroutine, Hashable
from typing import Any

log = logging.getLogger(__name__)


class Tasks:
    """The running tasks. A caller can add a name to `busy` to keep that task from starting."""

    def __init__(self) -> None:
        self.busy: set[Hashable] = set()
        self.closed = False
        self._running: set[asyncio.Task[None]] = set()

    def start(self, name: Hashable, work: Coroutine[Any, Any, None]) -> None:
        """Starts `work`, unless a task of that name is running: nothing overlaps or piles up."""
        if name in self.busy or self.closed:
            work.close()
            return

        def done(task: asyncio.Task[None]) -> None:
            self.busy.discard(name)
            self._running.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.error("%r could not run", name, exc_info=error)

        self.busy.add(name)
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(done)

    async def close(self) -> None:
        self.closed = True
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
