"""Handles the commands that the CLI and the page send to the daemon."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from aiohttp import web

from clawmini.chats.service import RETRY, ChatService, Submission
from clawmini.chats.tools import reminder_time, spell_out
from clawmini.chats.turn import Backend, Tell
from clawmini.errors import ClawminiError
from clawmini.formats.spans import dumps, loads
from clawmini.history import reminders
from clawmini.history.reminders import Reminder
from clawmini.jobs.runner import Runner
from clawmini.names import DEFAULT_CHAT, check_chat_name, check_text
from clawmini.server.http import json_response, read_body
from clawmini.server.routes import Handler
from clawmini.settings.live import LiveSettings
from clawmini.settings.zones import zone_for
from clawmini.times import iso

log = logging.getLogger(__name__)

T = TypeVar("T")


class _Send(msgspec.Struct):
    text: str
    chat: str = DEFAULT_CHAT
    model: str | None = None


class _Chat(msgspec.Struct):
    chat: str


class _Remind(msgspec.Struct):
    when: str
    text: str
    chat: str = DEFAULT_CHAT


class _Run(msgspec.Struct):
    job: str


class Commands:
    def __init__(
        self, settings: LiveSettings, backend: Backend, service: ChatService, runner: Runner
    ) -> None:
        self._settings, self._backend, self._service, self._runner = settings, backend, service, runner
        self._detached: set[asyncio.Task[object]] = set()

    def routes(self) -> dict[tuple[str, str], Handler]:
        return {
            ("POST", "-/send"): self._send,
            ("POST", "-/submit"): self._submit,
            ("POST", "-/retry"): self._retry,
            ("POST", "-/stop"): self._stop,
            ("POST", "-/remind"): self._remind,
            ("POST", "-/run"): self._run,
        }

    async def close(self, seconds: float) -> None:
        """Gives the turns that no request waits for some time to finish."""
        if self._detached:
            await asyncio.wait(self._detached, timeout=seconds)

    async def _submit(self, request: web.BaseRequest) -> web.StreamResponse:
        asked = await _read(request, _Send)
        return await self._detach(Submission(asked.chat, asked.text, model=asked.model))

    async def _retry(self, request: web.BaseRequest) -> web.StreamResponse:
        asked = await _read(request, _Chat)
        if asked.chat in self._service.busy():
            return json_response({})
        return await self._detach(Submission(asked.chat, "", RETRY))

    async def _stop(self, request: web.BaseRequest) -> web.StreamResponse:
        self._service.stop((await _read(request, _Chat)).chat)
        return json_response({})

    async def _detach(self, submission: Submission) -> web.StreamResponse:
        """Answers once a message is on the disk. Its turn goes on, whether or not the sender stays."""

        def forget(task: asyncio.Task[object]) -> None:
            self._detached.discard(task)
            submission.kept.set()
            if not task.cancelled() and not isinstance(error := task.exception(), ClawminiError | None):
                log.error("a turn failed", exc_info=error)

        turn = asyncio.create_task(self._service.say(submission))
        self._detached.add(turn)
        turn.add_done_callback(forget)
        await submission.kept.wait()
        if turn.done() and not submission.stored:
            turn.result()
        await self._backend.store.sync()
        return json_response({})

    async def _send(self, request: web.BaseRequest) -> web.StreamResponse:
        asked = await _read(request, _Send)
        return await _stream(
            request,
            lambda tell: self._service.say(Submission(asked.chat, asked.text, model=asked.model, tell=tell)),
        )

    async def _run(self, request: web.BaseRequest) -> web.StreamResponse:
        asked = await _read(request, _Run)
        return await _stream(request, lambda tell: self._runner.run_now(asked.job, tell))

    async def _remind(self, request: web.BaseRequest) -> web.StreamResponse:
        asked = await _read(request, _Remind)
        zone = zone_for(self._settings.current().timezone)
        due = reminder_time(asked.when, self._backend.clock(), zone)
        reminder = Reminder("reminder", check_chat_name(asked.chat), iso(due), check_text(asked.text))
        reminder = await self._backend.store.write(lambda db: reminders.add(db, reminder))
        await self._backend.store.sync()
        self._runner.reminders.dispatch()
        return json_response({"id": reminder.id, "due": spell_out(due, zone)})


async def _read(request: web.BaseRequest, shape: type[T]) -> T:
    try:
        return msgspec.convert(loads(await read_body(request)), shape)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ClawminiError(f"cannot read the request: {error}") from None


async def _stream(request: web.BaseRequest, turn: Callable[[Tell], Awaitable[object]]) -> web.StreamResponse:
    """Streams a turn as a line of JSON for each `text` and `notice`, then one of `done` or `error`."""
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    async def run() -> None:
        try:
            await turn(lambda kind, text: lines.put_nowait(dumps({kind: text}) + b"\n"))
            lines.put_nowait(b'{"done":""}\n')
        except ClawminiError as error:
            lines.put_nowait(dumps({"error": str(error)}) + b"\n")
        finally:
            lines.put_nowait(b"")

    running = asyncio.create_task(run())
    try:
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        while line := await lines.get():
            await response.write(line)
        await running
    finally:
        running.cancel()
    return response
