"""Sends a call, relays its answer as it comes, and records the reply.

The caller gets the end of a reply only once the whole exchange is on the disk.
"""

import asyncio
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Protocol

from clawmini import limits
from clawmini.errors import ClawminiError
from clawmini.history import calls
from clawmini.history.database import Connection, storable
from clawmini.history.messages import Draft, Row
from clawmini.history.store import Store
from clawmini.providers.calls import Call
from clawmini.providers.echo import Echo
from clawmini.providers.http import Http
from clawmini.providers.transport import Answer, Outgoing, Transport
from clawmini.stamps.moment import Moment, Zone
from clawmini.times import Clock
from clawmini.wire.reply import error_in
from clawmini.wire.spans import dumps

Keep = Callable[[Connection, Draft, str], Row]  # stores a reply, given the time

_SECRET_NAME = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)


def _is_stream(answer: Answer, *, asked: bool) -> bool:
    kind = answer.headers.get("Content-Type", "text/event-stream" if asked else "")
    return answer.status < 300 and kind.startswith("text/event-stream")


class Outlet(Protocol):
    """Where an answer goes: either `whole`, or `start` and then `write` for each chunk."""

    async def whole(self, answer: Answer, body: bytes) -> None: ...

    async def start(self, answer: Answer) -> None: ...

    async def write(self, chunk: bytes) -> None: ...


class Road:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.store = store
        self.clock = clock
        http = Http()
        self._transports: dict[str, Transport] = {"http": http, "https": http, "echo": Echo()}

    async def send(self, outgoing: Outgoing) -> Answer:
        return await self._transports[outgoing.provider.base_url.partition(":")[0].lower()].send(outgoing)

    async def pass_through(self, outgoing: Outgoing, outlet: Outlet) -> None:
        """Relays what is not a model's turn, and stores nothing."""
        with closing(await self.send(outgoing)) as answer:
            await outlet.start(answer)
            while chunk := await answer.read():
                await outlet.write(chunk)

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.close()


class Exchange:
    """One call, from sending it to its record."""

    def __init__(self, road: Road, call: Call, zone: Zone, keep: Keep) -> None:
        self.reply = call.plan.request.wire.reply()
        self.status: int | None = None
        self.headers: Mapping[str, str] = {}
        self.error: str | None = None
        self._road, self._call, self._zone, self._keep = road, call, zone, keep
        self._outgoing: Outgoing | None = None
        self._started = time.perf_counter()
        self._first_token_ms: float | None = None
        self._received = 0
        self._recorded = False

    async def run(
        self, path: str, headers: Iterable[tuple[str, str]], outlet: Outlet, patience: float | None
    ) -> None:
        """Raises if no answer came, or if it broke off. An answer that is an error only sets `error`."""
        call, streams = self._call, self._call.plan.request.options.streams
        self._outgoing = Outgoing(call.provider, "POST", path, headers, call.stamped.body, patience, streams)
        try:
            with closing(await self._road.send(self._outgoing)) as answer:
                self.status, self.headers = answer.status, answer.headers
                await (self._stream if _is_stream(answer, asked=streams) else self._whole)(answer, outlet)
        except (asyncio.CancelledError, ConnectionError):
            # Shielded, as a client's leaving can show as a failed write first and a cancellation next.
            await asyncio.shield(self._record(cancelled=True))
            raise
        except Exception as error:
            self.error = str(error) if isinstance(error, ClawminiError) else "a fault in clawmini"
            await asyncio.shield(self._record())
            raise

    async def _read(self, answer: Answer) -> bytes:
        chunk = await answer.read()
        self._received += len(chunk)
        if self._received > limits.BODY_BYTES:
            raise limits.too_large(f"the reply from {self._call.provider.name}", 502)
        return chunk

    async def _whole(self, answer: Answer, outlet: Outlet) -> None:
        chunks = []
        while chunk := await self._read(answer):
            chunks.append(chunk)
        body = b"".join(chunks)
        if answer.status < 300:
            self.reply.take_whole(body)
            self._first_token_ms = self._elapsed_ms()
        else:
            self.error = error_in(body)
        await self._record()
        await outlet.whole(answer, body)

    async def _stream(self, answer: Answer, outlet: Outlet) -> None:
        await outlet.start(answer)
        while chunk := await self._read(answer):
            self.reply.feed(chunk)
            if self.reply.begun and self._first_token_ms is None:
                self._first_token_ms = self._elapsed_ms()
            if self.reply.ended:
                await self._record()
            await outlet.write(chunk)
        self.reply.close()
        await self._record()

    def _elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._started) * 1000, 1)

    async def _record(self, *, cancelled: bool = False) -> None:
        if self._recorded:
            return
        reply = self.reply
        if reply.complete and not reply.error:
            outcome, self.error = "ok", None
        elif cancelled:
            outcome = "cancelled"
        else:
            outcome = "cut" if reply.begun else "failed"
            self.error = self._redact(self.error or reply.error or "the reply stopped before its end")
        await self._road.store.write(lambda db: self._close_call(db, outcome))
        self._recorded = True
        await self._road.store.sync()

    def _close_call(self, db: Connection, outcome: str) -> None:
        call, reply, reply_id = self._call, self.reply, None
        if not calls.exists(db, call.id):  # its chat was deleted meanwhile
            return
        if (outcome == "ok" or reply.begun) and (items := reply.items()):
            wire, moment = call.plan.request.wire, Moment.of(self._road.clock(), self._zone)
            draft = Draft(
                wire.read(items).with_role("assistant"),
                wire.name,
                dumps(items)[1:-1],
                moment,
                parent_id=call.plan.last_id,
                call_id=call.id,
                style=call.style,
                undated=call.stamped.undated,
                partial=outcome != "ok",
            )
            reply_id = self._keep(db, draft, moment.at).id
        end = calls.End(
            outcome=outcome,
            status=self.status,
            first_token_ms=self._first_token_ms,
            duration_ms=self._elapsed_ms(),
            input_tokens=reply.usage.input_tokens,
            cached_tokens=reply.usage.cached_tokens,
            output_tokens=reply.usage.output_tokens,
            response_id=reply.response_id and storable(reply.response_id),
            reply_id=reply_id,
            error=self.error,
        )
        calls.end(db, call.id, end)

    def _redact(self, error: str) -> str:
        """Providers quote a wrong key back."""
        assert self._outgoing
        query = (pair.partition("=")[::2] for pair in self._outgoing.path.partition("?")[2].split("&"))
        for name, value in (*self._outgoing.headers, *query):
            if _SECRET_NAME.search(name) and len(secret := value.rpartition(" ")[2]) >= 6:
                error = error.replace(secret, "[key]")
        return storable(error)
