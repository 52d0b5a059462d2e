"""Runs one turn: the calls from a stored message to the model's last word on it."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from clawmini.chats import context, failures, quirks
from clawmini.chats.assembly import Draft, Setup, ids_for
from clawmini.chats.quirks import Quirk
from clawmini.chats.tools import ROUNDS, Toolbox
from clawmini.core import stamping
from clawmini.core.core import Call, Core
from clawmini.core.request import Request
from clawmini.core.storing import Arrival
from clawmini.errors import ClawminiError
from clawmini.formats import DEFAULT, ollama
from clawmini.formats.base import Format
from clawmini.formats.message import Message, Part
from clawmini.formats.reply import OUT_OF_TOKENS, Reply, Response
from clawmini.formats.spans import dumps
from clawmini.history import calls, messages
from clawmini.history.database import Connection
from clawmini.history.messages import Row
from clawmini.history.store import Store
from clawmini.pacing import pause
from clawmini.stamps.moment import Moment
from clawmini.stamps.strip import StampStripper, strip_stamp, strip_thinking
from clawmini.times import Clock
from clawmini.upstream.client import ConnectionFailure, Incoming, Outgoing, ProviderClient
from clawmini.upstream.exchange import exchange

Tell = Callable[[str, str], None]  # "text" or "notice", and what to show

READ_TIMEOUT = 900.0  # seconds; a model can think for ten minutes without a word
SLOW_SECONDS = 30.0
_LONG_TURN = 1000  # tokens; half of the smallest contexts
QUIET_REPLY = "HEARTBEAT_OK"
_NOTICES = {
    Quirk.NO_TOOLS: "takes no tools, so it gets none",
    Quirk.MUST_ALTERNATE: "takes one message a turn, so it gets no unanswered ones",
}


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


async def _ollama_context(client: ProviderClient, setup: Setup, key: str) -> int | None:
    """Asks Ollama for a model's context size, which it decides as it loads the model."""
    headers, answer = setup.wire.headers(key).items(), b""
    with suppress(ConnectionFailure):  # the call itself will say what is wrong
        for method, path, body in ollama.context_requests(setup.model):
            outgoing = Outgoing(setup.provider, method, path, headers, body, READ_TIMEOUT)
            with closing(await client.send(outgoing)) as incoming:
                answer = await incoming.read_all()
    return ollama.context_in(answer, setup.model)


class Turn:
    def __init__(
        self,
        backend: Backend,
        draft: Draft,
        opening: Row,
        key: str,
        toolbox: Toolbox,
        tell: Tell,
        keeps_trying: Callable[[], bool],
    ) -> None:
        self.draft = draft  # is replaced when an error shows that the model needs another setup
        self._store, self._core, self._client, self._clock = backend
        self._chat_id, self._opening = draft.chat_id, opening
        self._key, self._toolbox, self._tell = key, toolbox, tell
        # What the request leaves out. It is made known once a reply shows that this helped.
        self._is_cut = False
        self._suspects: list[int] = []
        self._last_failure: tuple[int | None, str] = (None, "")  # of the turn before, with this model
        self._printer: _StreamPrinter | None = None
        self._keeps_trying = keeps_trying  # beyond the usual number of retries
        self._row_ids = [opening.id]
        self._may_be_quiet = opening.kind == "job"  # while the model has said nothing and changed nothing

    @property
    def setup(self) -> Setup:
        return self.draft.setup

    @property
    def streamed(self) -> str:
        """The text so far of a reply that is not stored yet."""
        return self._printer.shown if self._printer else ""

    async def run(self, context_tokens: int | None) -> Outcome:
        before = self._store.read(lambda db: calls.last_in(db, self._chat_id))
        asked = before and (before["provider"], before["model"])
        if before and before["error"] and asked == (self.setup.provider.name, self.setup.model):
            self._last_failure = before["status"], before["error"]
        if before and not before["reply_id"] and Quirk.MUST_ALTERNATE in self.setup.quirks:
            self._tell("notice", f"{self.setup.model} {_NOTICES[Quirk.MUST_ALTERNATE]}")
        if before:
            await self._store.read_in_steps(self._core.threads.load(before["id"]))
        drops_at = None  # the size beyond which the provider drops messages without a word
        if Quirk.DROPS_OLD_MESSAGES in self.setup.quirks:
            drops_at = await _ollama_context(self._client, self.setup, self._key)
        size = min(filter(None, (context_tokens, drops_at)), default=None)
        for round_number in range(ROUNDS + 1):
            await self._use(self._store.read(self._ids))
            if not round_number or drops_at:  # elsewhere a cut within a turn would void its signed thinking
                await self._cut(context.to_fit(self.draft, size))
            if drops_at and context.fullness(self.draft, drops_at) > 1:
                self._tell("notice", f"this turn alone fills the model's context of {drops_at:,} tokens")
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

    def _ids(self, db: Connection) -> list[int]:
        return ids_for(db, self._chat_id, self.setup, lambda call_id: self._core.threads.of(call_id).ids)

    async def _use(self, ids: list[int], setup: Setup | None = None) -> None:
        """Makes these the messages of the next request."""
        if setup and setup != self.setup:
            self.draft = Draft(self._chat_id, setup)
        self.draft.hold(ids)
        while self._store.read(self.draft.read_more):
            await pause()

    async def _cut(self, start: int) -> bool:
        if start:
            self._is_cut = True
            await self._use(self.draft.ids[start:])
        return bool(start)

    async def _get_reply(self) -> Message:
        """Calls the model until it answers, mending what a failure shows to be wrong."""
        retries, was_cut, ids = 0, self._is_cut, self.draft.ids
        fallbacks: Iterator[failures.Fallback] | None = None
        while True:
            response, reply, shown = await self._call()
            if not response.error:
                if fallbacks and Quirk.PLAIN in self.setup.quirks:
                    self._tell("notice", f"{self.setup.model} takes this chat only without tools or thinking")
                return await self._accept(reply, response.reply.stop)
            error = self._describe(response)
            if shown:
                raise ClawminiError(f"{error}; what came is kept", 502)
            meaning = failures.meaning_of(response.status, response.headers, response.error)
            # A search goes on by its own list, as what is too long with tools may fit without them.
            if not (fallbacks and meaning == "too long") and await self._mend(meaning, response.error):
                continue
            # Only a long message is blamed. Otherwise the prompt, the tools or the server is at fault.
            is_too_long = meaning == "too long" and not fallbacks and context.tokens(self.draft) > _LONG_TURN
            if is_too_long or meaning == "refused":
                raise await self._refused(error)
            is_unknown = failures.is_unknown(response.status, response.error)
            delay = failures.delay(retries, response.headers, self._clock())
            may_retry = (retries < failures.RETRIES or self._keeps_trying()) and not (
                fallbacks and is_unknown
            )
            if meaning == "passing" and may_retry and delay <= failures.LONGEST_DELAY:
                await asyncio.sleep(delay)
                retries += 1
                continue
            # One rejection may be a fluke. After two turns of them, the chat would never go on as it is.
            if not fallbacks and is_unknown and failures.is_unknown(*self._last_failure):
                await self._use(ids)  # without the cuts that did not help
                fallbacks = failures.fallbacks(self.draft, self._opening.id)
            if not (fallbacks and is_unknown and (fallback := next(fallbacks, None))):
                raise ClawminiError(error, 502)
            retries, self._is_cut, self._suspects = 0, was_cut or fallback.is_cut, fallback.suspects
            await self._use(fallback.ids, fallback.setup)

    async def _accept(self, reply: Message, stop: str | None) -> Message:
        if stop in ("refusal", "content_filter"):
            raise await self._refused(f"{self.setup.provider.name} declined to answer")
        if stop in OUT_OF_TOKENS:
            self._tell("notice", "the reply stopped at the model's limit of tokens")
            return Message.saying("assistant", reply.text)  # a call may lack its end
        return reply

    async def _mend(self, meaning: failures.Meaning, error: str) -> bool:
        """Changes the request as an error asks, if that can be done."""
        fields = self.setup.fields(self._chat_id)
        # Some servers count the room for the reply too. The larger of that and the chat gives way.
        must_cut = meaning == "too long" and context.tokens(self.draft) > fields.get("max_tokens", 0)
        if not must_cut and (quirk := quirks.shown_by(error, self.setup.quirks, fields)):
            if quirk in _NOTICES:
                self._tell("notice", f"{self.setup.model} {_NOTICES[quirk]}")
            await self._use(self.draft.ids, self.setup.having(quirk))
            return True
        return meaning == "too long" and await self._cut(context.to_keep(self.draft, 1 / 2))

    async def _call(self) -> tuple[Response, Message, bool]:
        """Makes one call. Returns its response, its reply, and whether any of that was shown."""
        wire, provider = self.setup.wire, self.setup.provider
        steps = self.draft.write()
        while not (request := next(steps)):
            await pause()
        await self._store.read_in_steps(
            self._core.make_versions(request, Arrival(self._now(), self.setup.style))
        )
        call, reply = await self._store.write(lambda db: self._prepare(db, request)), wire.reply()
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
                    message = await self._store.keep(lambda db: self._record(db, call, response))
        finally:
            slow.cancel()
            printer.flush()
        if message is None:
            self._tell(
                "notice", "another program has locked the database; the reply is stored once it is free"
            )
            message = Message("assistant", []) if response.error else wire.read(reply.choices()[0])
        return response, message, bool(printer.shown)

    def _prepare(self, db: Connection, request: Request) -> Call:
        if not request.rows or not messages.text_of(db, request.rows[-1].id):
            raise ClawminiError("the chat was deleted")
        return self._core.prepare(request, self.setup.provider.name, Arrival(self._now(), self.setup.style))

    def _record(self, db: Connection, call: Call, response: Response) -> Message:
        """Stores the reply together with its marks, so that no reader sees it without them."""
        self._printer = None
        for row, reply in self._core.record(call, response, self._now()):
            if response.error:  # the start of a reply does not show that leaving something out has helped
                return reply
            if self._is_cut:
                self._tell("notice", "the chat outgrew this model's context; its oldest turns are not sent")
            if self._suspects:
                messages.mark(db, self._suspects, "refused")
                self._tell("notice", "an earlier, unanswered message was the cause, and is no longer sent")
            self._is_cut, self._suspects = False, []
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

    def _describe(self, response: Response) -> str:
        provider, status = self.setup.provider, response.status
        if status is None:
            return str(response.error)
        hint = f"; check {provider.key_variable} in the workspace's .env" if status == 401 else ""
        answered = "broke off" if status < 300 else f"answered {status}"
        return f"{provider.name} {answered}: {(response.error or '')[:500]}{hint}"

    async def _refused(self, error: str) -> ClawminiError:
        """Takes the turn out of later requests, or every one of them would be refused too."""
        # Refused twice running, the cause may be an earlier message that never got an answer.
        status, before = self._last_failure
        is_second = failures.meaning_of(status, {}, before) == "refused"
        earlier = failures.unanswered(self.draft, self._opening.id) if is_second else []
        first = (earlier[0].row if earlier else self._opening).id

        def mark(db: Connection) -> None:
            records = messages.with_calls(db, messages.in_context(db, self._chat_id, [first]))
            messages.mark(db, [record["id"] for record in records], "refused")

        await self._store.write(mark)
        return ClawminiError(f"{error}; the message stays stored, but is left out of later requests", 502)
