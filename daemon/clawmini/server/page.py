"""The web page's files, and what it reads. Reads run in threads, each on a connection of its own."""

import asyncio
import contextlib
import json
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from clawmini.core.replay import Sent, replay
from clawmini.errors import ClawminiError
from clawmini.formats.message import Json, Part
from clawmini.history import browse, chats, schema, stats
from clawmini.history.database import Connection, Record
from clawmini.history.query import Query as Search
from clawmini.history.store import Store
from clawmini.server.http import json_response
from clawmini.server.routes import Handler
from clawmini.settings.live import LiveSettings
from clawmini.stamps.strip import strip_stamp

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

Query = Mapping[str, str]

PAGE_SIZE = 50
NEWS_WAIT_SECONDS = 3.0  # an import or a settings error makes no commit of ours
_LONGEST_MARKDOWN = 20_000
_LONGEST_TEXT = 200_000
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


@cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("js-default", {"html": False, "breaks": True}).disable("image")


class Page:
    def __init__(self, settings: LiveSettings, store: Store) -> None:
        self._settings, self._store = settings, store

    def routes(self) -> dict[tuple[str, str], Handler]:
        files = {f"-/{file.name}": file for file in (Path(__file__).parent / "web").iterdir()}
        files[""] = files.pop("-/index.html")
        reads = {"chats": self._chats, "messages": self._messages, "calls": self._calls, "seen": self._seen}
        reads["new"] = lambda db, query: {"name": chats.free_name(db, "chat")}
        handlers: dict[str, Handler] = {path: partial(_file, file) for path, file in files.items()}
        handlers |= {f"-/{name}": partial(self._read, read) for name, read in reads.items()}
        return {("GET", path): handler for path, handler in (handlers | {"-/news": self._news}).items()}

    async def _read(
        self, read: Callable[[Connection, Query], object], request: web.BaseRequest
    ) -> web.Response:
        def work() -> web.Response:
            with schema.opened(self._store.path) as db:
                return json_response(read(db, request.query))

        response = await asyncio.to_thread(work)
        response.headers.update(_HEADERS)
        return response

    async def _news(self, request: web.BaseRequest) -> web.Response:
        """Answers when there is a message after the given one, or after a while."""
        after = _number(request.query, "after")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(NEWS_WAIT_SECONDS):
                while self._store.read(browse.newest_id) == after:
                    await self._store.next_commit()
        newest = self._store.read(browse.newest_id)
        news = {"model": self._settings.current().model, "error": self._settings.error, "newest": newest}

        def read(db: Connection, _: Query) -> Json:
            return news | {"answers": [] if after is None else self._answers(db, after, newest)}

        return await self._read(read, request)

    def _answers(self, db: Connection, after: int, through: int) -> list[Json]:
        found = browse.answers_to_directives(db, after, through)
        return [
            {"id": m["id"], "chat": m["chat"], "text": strip_stamp(m["content"], m["style"])[:200]}
            for m in found
        ]

    def _chats(self, db: Connection, query: Query) -> list[Json]:
        return [
            dict(chat) | {"last_message": strip_stamp(chat["last_message"], chat["style"])}
            for chat in chats.latest(db, _number(query, "limit") or PAGE_SIZE)
        ]

    def _messages(self, db: Connection, query: Query) -> Json:
        chat_id = chats.find(db, query["chat"]) if "chat" in query else None
        if "chat" in query and chat_id is None:
            return {"messages": [], "more": False}
        search, before, after = query.get("search"), _number(query, "before"), _number(query, "after")
        wanted = browse.Filter(chat_id, before_id=before, after_id=after, quiet=not search)
        if search:
            page = (found := list(islice(browse.found(db, wanted, Search(search)), PAGE_SIZE + 1)))[
                :PAGE_SIZE
            ][::-1]
        elif after is None:
            page = (found := browse.messages(db, wanted, PAGE_SIZE + 1))[-PAGE_SIZE:]
        else:
            page = (found := list(islice(browse.every(db, wanted), PAGE_SIZE + 1)))[:PAGE_SIZE]
        return {"messages": list(map(self._show, page)), "more": len(found) > PAGE_SIZE}

    def _show(self, message: Record) -> Json:
        whole = strip_stamp(message["content"], message["style"])
        text = whole[:_LONGEST_TEXT]
        as_markdown = message["role"] == "assistant" and len(text) <= _LONGEST_MARKDOWN
        return dict(message) | {
            "content": text,
            "left_out": len(whole) - len(text),
            "html": _markdown().render(text) if as_markdown else None,
            "tool_calls": json.loads(message["tool_calls"] or "[]"),
        }

    def _calls(self, db: Connection, query: Query) -> list[Json]:
        chat_id = chats.find(db, query.get("chat", ""))
        return [dict(call) for call in stats.recent_calls(db, chat_id, 60)] if chat_id else []

    def _seen(self, db: Connection, query: Query) -> Json:
        sent, is_exact = replay(db, _number(query, "call") or 0)
        return {"messages": list(map(_show_sent, sent)), "exact": is_exact}


def _show_sent(sent: Sent) -> Json:
    """Describes a message as the provider got it: its JSON, and its text with the stamps set apart."""
    text = "\n\n".join(filter(None, map(_spell, sent.message.parts)))
    pieces = re.split(f"({'|'.join(map(re.escape, sent.stamps))})", text) if sent.stamps else [text]
    return {
        "role": "tools" if sent.kind == "tools" else sent.message.role,
        "json": sent.json.decode(),
        "pieces": [("stamp" if at % 2 else "text", piece) for at, piece in enumerate(pieces) if piece],
    }


def _spell(part: Part) -> str:
    if part.kind == "call":
        return f"{part.name}({part.text})"
    return part.text if part.kind in ("text", "result") else f"[{part.name or part.kind}]"


async def _file(file: Path, _: web.BaseRequest) -> web.Response:
    return web.Response(
        body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8", headers=_HEADERS
    )


def _number(query: Query, name: str) -> int | None:
    text = query.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 16):
        raise ClawminiError(f"{name} must be a number")
    return None if text is None else int(text)
