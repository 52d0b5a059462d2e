"""Serves the web page's files and what it reads. Reads run in threads, each on a connection of its own."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path

from aiohttp import web

from clawmini.chats.service import ChatService
from clawmini.chats.turn import Backend
from clawmini.history import browse, database
from clawmini.history.prices import Prices
from clawmini.server.http import json_response
from clawmini.server.routes import Handler
from clawmini.server.views import Views
from clawmini.settings.live import LiveSettings
from clawmini.settings.zones import zone_for
from clawmini.workspace import Workspace

NEWS_WAIT_SECONDS = 20.0
_LOOK_SECONDS = 0.5  # another program's write, or an edit of the settings, makes no commit of ours
_LOOK_SECONDS_IN_A_TURN = 0.05
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # the page's address holds the token
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Page:
    def __init__(
        self, workspace: Workspace, settings: LiveSettings, backend: Backend, service: ChatService
    ) -> None:
        self._workspace, self._settings, self._service = workspace, settings, service
        self._store, self._clock = backend.store, backend.clock
        self._run = os.urandom(4).hex()  # tells this daemon's counts from an earlier one's
        self._readers, self._is_closed = database.Readers(self._store.path), False

    def routes(self) -> dict[tuple[str, str], Handler]:
        files = {f"-/{file.name}": file for file in (Path(__file__).parent / "web").iterdir()}
        files[""] = files.pop("-/index.html")
        views = (Views.chats, Views.filters, Views.messages, Views.calls, Views.seen, Views.image)
        handlers: dict[str, Handler] = {path: partial(_file, file) for path, file in files.items()}
        handlers |= {f"-/{view.__name__}": partial(self._read, view) for view in views}
        return {("GET", path): handler for path, handler in (handlers | {"-/news": self._news}).items()}

    def close(self) -> None:
        """Ends the waits for news, which would hold up the daemon's stop."""
        self._is_closed = True
        self._readers.close()

    async def _read(self, view: Callable[[Views], object], request: web.BaseRequest) -> web.Response:
        # Taken together, so that a reply is shown either as it streams or as it is stored.
        newest, progress = (
            self._store.read(browse.newest_id),
            self._service.progress(request.query.get("chat", "")),
        )
        prices, now = Prices(self._settings.current().providers, self._workspace), self._now()

        def work() -> web.Response:
            with self._readers.lent() as db:
                found = view(Views(db, request.query, prices, now, newest, progress))
            # A browser tells the kinds of bitmap apart by their bytes.
            return (
                web.Response(body=found, content_type="image/png")
                if isinstance(found, bytes)
                else json_response(found)
            )

        response = await asyncio.to_thread(work)
        response.headers.update(_HEADERS)
        return response

    async def _news(self, request: web.BaseRequest) -> web.Response:
        """Answers when what is stored or under way differs from the given versions, or after a while."""
        deadline = time.monotonic() + NEWS_WAIT_SECONDS
        known = {name: request.query.get(name) for name in ("stored", "live")}
        while (versions := self._versions()) == known and time.monotonic() < deadline and not self._is_closed:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    _LOOK_SECONDS_IN_A_TURN if self._service.busy() else _LOOK_SECONDS
                ):
                    await self._store.next_commit()
        news = {"versions": versions, "model": self._settings.current().model, "error": self._settings.error}
        return await self._read(lambda views: news | {"newest": views.newest_id}, request)

    def _versions(self) -> dict[str, str]:
        writes = self._store.read(lambda db: (db.total_changes, database.data_version(db)))
        now, settings = self._now(), (self._settings.current().model, self._settings.error)
        turns = [(chat, self._service.progress(chat)[:-1]) for chat in self._service.busy()]
        stored = (self._run, writes, now.date(), now.utcoffset(), settings)
        return {"stored": str(hash(stored)), "live": str(hash(repr(turns)))}

    def _now(self) -> datetime:
        return self._clock().astimezone(zone_for(self._settings.current().timezone).rules)


async def _file(file: Path, _: web.BaseRequest) -> web.Response:
    return web.Response(
        body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8", headers=_HEADERS
    )
