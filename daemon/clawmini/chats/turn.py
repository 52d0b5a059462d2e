"""Runs one turn: the calls from a stored message to the model's last word on it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from clawmini.chats import assembly, context, failures
from clawmini.chats.assembly import Item, Setup
from clawmini.chats.tools import ROUNDS, Toolbox
from clawmini.core import stamping
from clawmini.core.core import Call, Core
from clawmini.core.storing import Arrival
from clawmini.errors import ClawminiError
from clawmini.formats import DEFAULT
from clawmini.formats.base import Format
from clawmini.formats.message import Message, Part
from clawmini.formats.reply import OUT_OF_TOKENS, Reply, Response
from clawmini.formats.spans import dumps
from clawmini.history import calls, messages
from clawmini.history.database import Connection
from clawmini.history.messages import Row
from clawmini.history.store import Store
from clawmini.stamps.moment import Moment
from clawmini.stamps.strip import StampStripper, strip_stamp, strip_thinking
from clawmini.times import Clock
from clawmini.upstream.client import ConnectionFailure, Incoming, Outgoing, ProviderClient
from clawmini.upstream.exchange import exchange

Tell = Callable[[str, str], None]  # "text" or "notice", and what to show

READ_TIMEOUT = 900.0  # seconds; a model can think for ten minutes without a word
SLOW_SECONDS = 30.0
QUIET_REPLY = "HEARTBEAT_OK"


class Outcome(NamedTuple):
    text: str
    quiet: bool


class Backend(NamedTuple):
    """What every turn uses."""

    store: Store
    core: Core
    client: ProviderClient
    clock: Clock


def add_message(
    db: Connection,
    chat_id: int,
    message: Message,
    kind: str,
    moment: Moment,
    now: str,
    interval: float | None = None,
) -> Row:
    """Adds a message of ours to the end of a chat, with the decision on its stamp."""
    wire = dumps(DEFAULT.write(message))[1:-1]
    moment, stamp_on = stamping.decide(
        DEFAULT.parse(wire), moment, messages.last_stamp(db, chat_id), interval
    )
    return messages.add(
        db, chat_id, message, now, api=DEFAULT.name, wire=wire, kind=kind,
        parent_id=messages.last_id(db, chat_id), moment=moment, stamp_on=stamp_on,
    )  # fmt: skip


class _StreamPrinter:
    """Shows a reply's text as it comes, without a stamp that the model copied."""

    def __init__(self, wire: Format, reply: Reply, style: str, tell: Tell) -> None:
        self.shown = ""
        self._wire, self._reply, self._stripper, self._tell = wire, reply, StampStripper(style), tell

    async def whole(self, incoming: Incoming, body: bytes) -> None:
        for items in self._reply.choices()[:1]:
            self._show(self._stripper.feed(self._wire.read(items).text))

    async def start(self, incoming: Incoming) -> None:
        """Shows nothing, as there is no text yet."""

    async def write(self, chunk: bytes) -> None:
        self._show(self._stripper.feed("".join(self._reply.fresh)))
        self._reply.fresh.clear()

    def flush(self) -> None:
        self._show(self._stripper.flush("".join(self._reply.fresh)))

    def _show(self, text: str) -> None:
        if text:
            self.shown += text
            self._tell("text", text)


class Turn:
    def __init__(
        self,
        backend: Backend,
        chat_id: int,
        opening: Row,
        setup: Setup,
        key: str,
        toolbox: Toolbox,
        tell: Tell,
        keeps_trying: Callable[[], bool],
    ) -> None:
        self.setup = setup  # loses its tools if the model cannot take them
        self._store, self._core, self._client, self._clock = backend
        self._chat_id, self._opening = chat_id, opening
        self._key, self._toolbox, self._tell = key, toolbox, tell
        self._items: list[Item] = []
        self._cut_at: int | None = None  # the last message left out, until a reply shows that it helped
        self._rounds = 0
        self._printer: _StreamPrinter | None = None
        self._keeps_trying = keeps_trying  # beyond the usual number of retries
        self._row_ids = [opening.id]
        self._may_be_quiet = opening.kind == "job"  # while the model has said nothing and changed nothing

    @property
    def streamed(self) -> str:
        """The text so far of a reply that is not stored yet."""
        return self._printer.shown if self._printer else ""

    async def run(self, context_tokens: int | None) -> Outcome:
        for self._rounds in range(ROUNDS + 1):
            stored = self._store.read(lambda db: assembly.read_items(db, self._chat_id))
            self._items = assembly.sendable(stored, self.setup)
            if not self._rounds:
                self._leave_out(context.to_fit(self._items, self.setup, context_tokens))
            reply = await self._get_reply()
            if not (self.setup.tools and reply.calls):
                text = strip_stamp(reply.text, self.setup.style)
                if not text.strip():
                    self._tell("notice", "the model's reply was empty")
                return Outcome(text, self._is_quiet(reply))
            only_looks = all(call.name == "current_time" for call in reply.calls)
            self._may_be_quiet &= only_looks and self._said_in(reply) in ("", QUIET_REPLY)
            await self._run_tools(reply.calls)
        raise ClawminiError(f"the model was still calling tools after {ROUNDS} rounds, so the turn was ended")

    async def _get_reply(self) -> Message:
        """Calls the model until it answers, mending what a failure shows to be wrong."""
        retries = 0
        while True:
            response, reply, shown = await self._call()
            if not response.error:
                if response.reply.stop in OUT_OF_TOKENS:
                    self._tell("notice", "the reply stopped at the model's limit of tokens")
                    reply = Message.saying("assistant", reply.text)  # a call may lack its end
                if response.reply.stop in ("refusal", "content_filter"):
                    raise await self._refused(f"{self.setup.provider.name} declined to answer")
                return reply
            error = self._describe(response)
            meaning = failures.meaning_of(response.status, response.headers, response.error)
            delay = failures.delay(retries, response.headers, self._clock())
            may_retry = retries < failures.RETRIES or self._keeps_trying()
            if shown:
                raise ClawminiError(f"{error}; what came is kept", 502)
            if meaning == "too long" and self._leave_out(context.to_halve(self._items)):
                continue
            if meaning == "must alternate" and await self._leave_out_unanswered():
                continue
            if meaning == "no tools" and self.setup.tools:
                self.setup = self.setup._replace(tools=())
                self._items = assembly.sendable(self._items, self.setup)
                self._tell("notice", f"{self.setup.model} takes no tools, so it gets none")
            elif meaning == "passing" and may_retry and delay <= failures.LONGEST_DELAY:
                await asyncio.sleep(delay)
                retries += 1
            elif meaning in ("too long", "refused"):
                raise await self._refused(error)
            else:
                raise ClawminiError(error, 502)

    async def _call(self) -> tuple[Response, Message, bool]:
        """Makes one call. Returns its response, its reply, and whether any of that was shown."""
        wire, provider = self.setup.wire, self.setup.provider
        call, reply = await self._store.write(self._prepare), wire.reply()
        headers = {"Content-Type": "application/json", "User-Agent": "clawmini"} | wire.headers(self._key)
        outgoing = Outgoing(
            provider, "POST", wire.path, headers.items(), call.body, READ_TIMEOUT, streams=True
        )
        printer = self._printer = _StreamPrinter(wire, reply, self.setup.style, self._tell)
        waiting = f"still waiting for {provider.name}; Ctrl-C stops"
        slow = asyncio.get_running_loop().call_later(
            SLOW_SECONDS, lambda: printer.shown or self._tell("notice", waiting)
        )
        try:
            with suppress(ConnectionFailure):  # the response has the error, unless the reply was whole
                async with exchange(self._client, outgoing, wire, reply, printer) as response:
                    message = await self._store.write(
                        lambda db: self._record(db, call, response), certain=True
                    )
                    await self._store.sync()
        finally:
            slow.cancel()
            printer.flush()
        return response, message, bool(printer.shown)

    def _prepare(self, db: Connection) -> Call:
        if not self._items or not messages.text_of(db, self._items[-1].row.id):
            raise ClawminiError("the chat was deleted")
        request = assembly.assemble(self._items, self.setup)
        request.chat_id = self._chat_id
        return self._core.prepare(request, self.setup.provider.name, Arrival(self._now(), self.setup.style))

    def _record(self, db: Connection, call: Call, response: Response) -> Message:
        """Stores the reply together with its marks, so that no reader sees it without them."""
        self._printer = None
        for row, reply in self._core.record(call, response, self._now()):
            if self._cut_at:
                messages.mark(db, [self._cut_at], "cut")
                notice = (
                    "the chat outgrew the model's context; its oldest turns stay stored, but are not sent"
                )
                self._tell("notice", notice)
                self._cut_at = None
            self._row_ids.append(row.id)
            if response.outcome == "ok" and self._is_quiet(reply):
                messages.mark(db, self._row_ids, "quiet")
            return reply
        return Message("assistant", [])

    def _is_quiet(self, reply: Message) -> bool:
        is_last = not (self.setup.tools and reply.calls)
        return self._may_be_quiet and is_last and self._said_in(reply) == QUIET_REPLY

    def _said_in(self, reply: Message) -> str:
        """Returns a reply's text without its thinking, a copied stamp, or the marks around a word."""
        return strip_stamp(strip_thinking(reply.text), self.setup.style).strip().strip("*`.")

    async def _run_tools(self, tool_calls: Sequence[Part]) -> None:
        offered = [tool.name for tool in self.setup.tools]
        for call in tool_calls:
            self._tell("notice", f"tool: {call.name[:60]}")
            result = Part("result", await self._toolbox.run(call, offered, self._clock()), call.id)
            await self._add_result(result, self.setup.tool_interval if call is tool_calls[-1] else None)

    async def _add_result(self, result: Part, interval: float | None) -> None:
        message, now = Message("tool", [result]), self._now()
        row = await self._store.write(
            lambda db: add_message(db, self._chat_id, message, "message", now, now.at, interval)
        )
        self._row_ids.append(row.id)

    def _now(self) -> Moment:
        return Moment.of(self._clock(), self._toolbox.zone)

    def _leave_out(self, count: int) -> bool:
        if count:
            self._cut_at, self._items = self._items[count - 1].row.id, self._items[count:]
        return bool(count)

    async def _leave_out_unanswered(self) -> bool:
        pairs = pairwise(self._items)
        ids = {item.row.id for item, then in pairs if item.message.role == then.message.role == "user"}
        if ids:
            await self._store.write(lambda db: messages.mark(db, ids, "unanswered"))
            self._items = [item for item in self._items if item.row.id not in ids]
            self._tell("notice", "this model takes one message a turn, so unanswered ones are left out")
        return bool(ids)

    def _describe(self, response: Response) -> str:
        provider, status = self.setup.provider, response.status
        if status is None:
            return str(response.error)
        hint = f"; check {provider.key_variable} in the workspace's .env" if status == 401 else ""
        answered = "broke off" if status < 300 else f"answered {status}"
        return f"{provider.name} {answered}: {(response.error or '')[:500]}{hint}"

    async def _refused(self, error: str) -> ClawminiError:
        """Takes the turn out of later requests, or every one of them would be refused too."""

        def mark(db: Connection) -> None:
            stored = assembly.read_items(db, self._chat_id)
            first = self._opening.id
            before = calls.last_before(db, self._chat_id, first)
            # Refused twice running, the cause may be an earlier message that never got an answer.
            if before and before["status"] in (400, 413, 422):
                answered = [
                    item.row.id for item in stored if item.row.id < first and item.message.role != "user"
                ]
                first = max(answered, default=0) + 1
            messages.mark(db, [item.row.id for item in stored if item.row.id >= first], "refused")

        await self._store.write(mark)
        return ClawminiError(f"{error}; the message stays stored, but is left out of later requests", 502)
