"""Runs the daemon: puts its parts together, follows the settings, and stops cleanly."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack

import uvloop
from aiohttp import web

from clawmini import __version__
from clawmini.chats.service import ChatService
from clawmini.chats.turn import Backend
from clawmini.core.core import Core
from clawmini.errors import ClawminiError
from clawmini.gateway import Gateway
from clawmini.history.store import Store
from clawmini.jobs.runner import Runner
from clawmini.server import pidfile, port
from clawmini.server.commands import Commands
from clawmini.server.log import logging_to
from clawmini.server.page import Page
from clawmini.server.routes import Routes
from clawmini.settings.live import LiveSettings
from clawmini.settings.watcher import Watcher
from clawmini.times import Clock, system_clock
from clawmini.upstream.client import ProviderClient
from clawmini.workspace import Workspace, read_file, write_file

log = logging.getLogger(__name__)

TICK_SECONDS = 2.0  # for what raises no event: a jump of the clock, a new zone, a deleted folder
GRACE_SECONDS = 3.0  # for replies under way at a stop


class Daemon:
    def __init__(self, workspace: Workspace, clock: Clock = system_clock) -> None:
        self.port = 0
        self._workspace, self._clock = workspace, clock
        self._wake = asyncio.Event()
        self._stopping = self._must_reload = False
        self._site: web.SockSite | None = None
        self._logged: str | None = None

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    async def run(self, ready: Callable[[], object]) -> None:
        async with AsyncExitStack() as stack:
            self._announce = stack.enter_context(pidfile.claimed(self._workspace))
            stack.enter_context(logging_to(self._workspace))
            await self._start(stack)
            log.info("clawmini %s is serving on port %d", __version__, self.port)
            ready()
            await self._follow()
            self._announce(0)
            log.info("stopping")

    async def _start(self, stack: AsyncExitStack) -> None:
        """Starts each part, so that it is closed before those that it needs."""
        workspace, loop = self._workspace, asyncio.get_running_loop()
        if (variable := os.environb.get(b"TZ", b"")) != (read_file(workspace.daemon_tz) or b""):
            write_file(workspace.daemon_tz, variable)
        self._settings = settings = LiveSettings(workspace)
        self._store = store = stack.enter_context(contextlib.closing(Store(workspace.database)))
        backend = Backend(store, Core(store.db), ProviderClient(), self._clock)
        store.on_rollback = backend.core.forget
        stack.push_async_callback(backend.client.close)
        service = ChatService(workspace, settings, backend)
        stack.push_async_callback(service.close)
        self._runner = Runner(settings, store, service, self._clock)
        stack.push_async_callback(self._runner.close)
        commands = Commands(settings, backend, service, self._runner)
        page = Page(workspace, settings, backend, service)
        self.gateway = Gateway(*backend)
        self.routes = Routes(workspace.token(), settings, self.gateway, commands.routes() | page.routes())
        server = web.Server(self.routes, handler_cancellation=True, access_log=None, max_field_size=65_536)
        self._http = web.ServerRunner(server, shutdown_timeout=GRACE_SECONDS / 2)  # it waits twice
        await self._http.setup()
        stack.push_async_callback(lambda: asyncio.gather(self._http.cleanup(), commands.close(GRACE_SECONDS)))
        stack.callback(page.close)
        self._watcher = Watcher(workspace.settings, lambda: loop.call_soon_threadsafe(self._on_edit))
        stack.callback(self._watcher.close)
        self._reload()
        await self._listen()

    def _on_edit(self) -> None:
        self._must_reload = True
        self._wake.set()

    def _reload(self) -> None:
        """Reads the settings, and has the next tick do so again if no event is to be expected."""
        is_watched = self._watcher.watch()  # first, so that no edit falls between the two
        self._settings.current()
        self._must_reload = self._settings.is_absent or not is_watched

    async def _follow(self) -> None:
        while not self._stopping:
            self._wake.clear()
            if not self._store.is_in_place():
                log.error("%s was deleted or replaced", self._store.path)
                return
            if self._must_reload:
                self._reload()
            await self.refresh()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TICK_SECONDS):
                    await self._wake.wait()

    async def refresh(self) -> None:
        """Brings the jobs and the port in line with the settings and the clock."""
        try:
            await self._runner.refresh()
            await self._listen()
            problem = self._settings.error and "settings.json has an error; `clawmini status` shows it"
        except ClawminiError as error:
            problem = str(error)
        if problem and problem != self._logged:
            log.warning("%s", problem)
        self._logged = problem

    async def _listen(self) -> None:
        wanted = self._settings.loaded.port
        if self._site and self.port == (wanted or port.kept_port(self._workspace)):
            return
        listener = port.listen(self._workspace, wanted)
        old, self._site, self.port = (
            self._site,
            web.SockSite(self._http, listener, backlog=1024),
            listener.getsockname()[1],
        )
        await self._site.start()
        self._announce(self.port)
        if old:
            await old.stop()


def _tune_memory() -> None:
    gc.freeze()  # what was imported stays, so the collector need not look at it
    gc.set_threshold(20_000)  # one long request makes thousands of objects, and no cycles
    # glibc hands each large buffer back to the system, and takes a page fault for every 4 kB of the next
    # one. Once it has freed a block this big, it keeps smaller ones.
    bytes(16 * 2**20)


def serve(workspace: Workspace, ready: Callable[[], object]) -> None:
    """Runs the daemon as this process, until SIGTERM or Ctrl-C."""
    os.umask(0o077)
    os.chdir("/")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each stream takes two, and macOS starts with 256
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(hard, 10_240)), hard)
        )
    _tune_memory()
    # While a thread works for the page, a request waits this long for Python's lock after each system call.
    sys.setswitchinterval(0.0003)

    async def main() -> None:
        daemon = Daemon(workspace)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, daemon.stop)
        await daemon.run(ready)

    uvloop.run(main())
