"""One turn: the calls from a stored message to the model's last word on it."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from clawmini.chats import assembly, context, failures
from clawmini.chats.assembly import Item, Setup
from clawmini.chats.screen import Screen, Tell
from clawmini.chats.tools import ROUNDS, Toolbox
from clawmini.errors import ClawminiError
from clawmini.history import calls, messages
from clawmini.history.database import Connection, next_id
from clawmini.history.messages import Draft, Row
from clawmini.providers.calls import Call, Plan, open_call
from clawmini.providers.road import Exchange, Road
from clawmini.providers.transport import ConnectionFailure
from clawmini.stamps.moment import Moment
from clawmini.stamps.rules import strip_stamp
from clawmini.times import iso
from clawmini.wire import CHAT, FORMATS
from clawmini.wire.entry import digest
from clawmini.wire.message import Message, Part
from clawmini.wire.spans import dumps

PATIENCE_SECONDS = 900.0  # a model can think for ten minutes without a word
SLOW_SECONDS = 30.0
QUIET_REPLY = "HEARTBEAT_OK"
_OUT_OF_TOKENS = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")


class Outcome(NamedTuple):
    text: str
    quiet: bool


def own_draft(message: Message, moment: Moment | None, kind: str, parent_id: int | None) -> Draft:
    return Draft(message, CHAT.name, dumps(CHAT.write(message))[1:-1], moment, kind, parent_id)


class Turn:
    def __init__(
        self, road: Road, chat_id: int, opening: Row, setup: Setup, key: str, toolbox: Toolbox, tell: Tell
    ) -> None:
        self.setup = setup  # loses its tools if the model cannot take them
        self._road, self._chat_id, self._opening = road, chat_id, opening
        self._key, self._toolbox, self._tell = key, toolbox, tell
        self._items: list[Item] = []
        self._cut_at: int | None = None  # the last message left out, until a reply shows that it helped
        self._rounds = 0
        self._outcome: Outcome | None = None  # None while the model calls tools

    async def run(self, context_tokens: int | None) -> Outcome:
        for self._rounds in range(ROUNDS + 1):
            stored = self._road.store.read(lambda db: assembly.read_items(db, self._chat_id))
            self._items, self._outcome = assembly.sendable(stored, self.setup), Outcome("", quiet=False)
            if not self._rounds:
                self._leave_out(context.to_fit(self._items, self.setup, context_tokens))
            await self._get_reply()
            if self._outcome:
                if not self._outcome.text.strip():
                    self._tell("notice", "the model's reply was empty")
                return self._outcome
        raise ClawminiError(f"the model was still calling tools after {ROUNDS} rounds, so the turn was ended")

    async def _get_reply(self) -> None:
        retries = 0
        while True:
            exchange, shown = await self._call()
            if not exchange.error:
                if exchange.reply.stop in _OUT_OF_TOKENS:
                    self._tell("notice", "the reply stopped at the model's limit of tokens")
                if exchange.reply.stop in ("refusal", "content_filter"):
                    raise await self._refused(f"{self.setup.provider.name} declined to answer")
                return
            error = self._describe(exchange)
            meaning = failures.meaning_of(exchange.status, exchange.headers, exchange.error)
            delay = failures.delay(retries, exchange.headers, self._road.clock())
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
            elif meaning == "passing" and retries < failures.RETRIES and delay <= failures.LONGEST_DELAY:
                await asyncio.sleep(delay)
                retries += 1
            elif meaning in ("too long", "refused"):
                raise await self._refused(error)
            else:
                raise ClawminiError(error, 502)

    async def _call(self) -> tuple[Exchange, bool]:
        """The finished exchange, and whether any of it was shown."""
        wire = FORMATS[self.setup.provider.api]
        exchange = Exchange(
            self._road, await self._road.store.write(self._open), self._toolbox.zone, self._keep
        )
        screen = Screen(wire, exchange.reply, self.setup.style, self._tell)
        headers = {"Content-Type": "application/json", "User-Agent": "clawmini"} | wire.headers(self._key)
        waiting = f"still waiting for {self.setup.provider.name}; Ctrl-C stops"
        slow = asyncio.get_running_loop().call_later(
            SLOW_SECONDS, lambda: screen.shown or self._tell("notice", waiting)
        )
        try:
            await exchange.run(wire.path, headers.items(), screen, PATIENCE_SECONDS)
        except ConnectionFailure:
            pass  # the exchange has the error, unless the reply was whole
        finally:
            slow.cancel()
            screen.flush()
        return exchange, screen.shown

    def _open(self, db: Connection) -> Call:
        request, now = assembly.assemble(self._items, self.setup), iso(self._road.clock())
        rows = [item.row for item in self._items]
        if not rows:
            raise ClawminiError("the chat was deleted")
        if prompt := self.setup.system_prompt:
            draft = partial(own_draft, Message.saying("system", prompt), None, "prompt", None)
            rows.insert(0, messages.add_once(db, self._chat_id, digest("prompt", prompt), draft, now))
        plan = Plan(next_id(db, "calls"), self._chat_id, request, rows, rows[-1].id)
        return open_call(self._road.store, self.setup.provider, plan, self.setup.style, now)

    def _keep(self, db: Connection, draft: Draft, now: str) -> Row:
        """Stores the reply together with all that follows from it, so that a kill leaves no half round."""
        reply = messages.add(db, self._chat_id, draft, now)
        if self._cut_at:
            messages.mark(db, [self._cut_at], "cut")
            self._tell(
                "notice",
                "the chat outgrew the model's context; its oldest turns stay stored, but are not sent",
            )
            self._cut_at = None
        if draft.partial:
            return reply
        if self.setup.tools and (tool_calls := draft.message.calls):
            self._run_tools(db, tool_calls, reply, datetime.fromisoformat(now))
            self._outcome = None
            return reply
        text = strip_stamp(draft.message.text, self.setup.style)
        quiet = self._opening.kind == "job" and not self._rounds and text.strip().strip("*`.") == QUIET_REPLY
        if quiet:
            messages.mark(db, [self._opening.id, reply.id], "quiet")
        self._outcome = Outcome(text, quiet)
        return reply

    def _run_tools(self, db: Connection, tool_calls: Sequence[Part], parent: Row, now: datetime) -> None:
        offered = [tool.name for tool in self.setup.tools]
        for call in tool_calls:
            self._tell("notice", f"tool: {call.name[:60]}")
            result = Part("result", self._toolbox.run(db, call, offered, now), call.id)
            draft = own_draft(
                Message("tool", [result]), Moment.of(now, self._toolbox.zone), "message", parent.id
            )
            parent = messages.add(db, self._chat_id, draft, iso(now))

    def _leave_out(self, count: int) -> bool:
        if count:
            self._cut_at, self._items = self._items[count - 1].row.id, self._items[count:]
        return bool(count)

    async def _leave_out_unanswered(self) -> bool:
        pairs = pairwise(self._items)
        ids = {item.row.id for item, then in pairs if item.message.role == then.message.role == "user"}
        if ids:
            await self._road.store.write(lambda db: messages.mark(db, ids, "unanswered"))
            self._items = [item for item in self._items if item.row.id not in ids]
            self._tell("notice", "this model takes one message a turn, so unanswered ones are left out")
        return bool(ids)

    def _describe(self, exchange: Exchange) -> str:
        provider, status = self.setup.provider, exchange.status
        if status is None:
            return str(exchange.error)
        hint = f"; check {provider.key_variable} in the workspace's .env" if status == 401 else ""
        answered = "broke off" if status < 300 else f"answered {status}"
        return f"{provider.name} {answered}: {(exchange.error or '')[:500]}{hint}"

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

        await self._road.store.write(mark)
        return ClawminiError(f"{error}; the message stays stored, but is left out of later requests", 502)
