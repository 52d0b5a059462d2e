"""Relays a provider's response as it comes, and holds back its end until the caller has stored it."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from typing import Protocol

from clawmini import limits
from clawmini.errors import ClawminiError
from clawmini.formats.base import Format
from clawmini.formats.reply import Reply, Response, error_in
from clawmini.upstream.client import Incoming, Outgoing, ProviderClient

_SECRET_NAME = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)


class ResponseSink(Protocol):
    """Where a response goes: either `whole`, or `start` and then `write` for each chunk."""

    async def whole(self, incoming: Incoming, body: bytes) -> None: ...

    async def start(self, incoming: Incoming) -> None: ...

    async def write(self, chunk: bytes) -> None: ...


async def pass_through(client: ProviderClient, outgoing: Outgoing, sink: ResponseSink) -> None:
    """Relays a response without reading it."""
    with closing(await client.send(outgoing)) as incoming:
        await sink.start(incoming)
        while chunk := await incoming.read():
            await sink.write(chunk)


@asynccontextmanager
async def exchange(
    client: ProviderClient, outgoing: Outgoing, wire: Format, reply: Reply, sink: ResponseSink
) -> AsyncIterator[Response]:
    """Sends a request, and yields what came of it. The sink gets the response's end after the block.

    The block runs whatever happens. If no response came or it broke off, the error is raised afterwards.
    """
    receiver = _Receiver(outgoing, Response(reply))
    with ExitStack() as stack:
        try:
            incoming = stack.enter_context(closing(await client.send(outgoing)))
            kind = incoming.headers.get("Content-Type", wire.stream_type if outgoing.streams else "")
            is_stream = incoming.status < 300 and kind.startswith(wire.stream_type)
            end = await receiver.receive(incoming, sink if is_stream else None)
        except BaseException as failure:
            stack.close()
            yield receiver.finish(failure)
            raise
        yield receiver.finish(None)
        if not is_stream:
            await sink.whole(incoming, end)
        while is_stream and end:
            await sink.write(end)
            end = await receiver.read(incoming)


class _Receiver:
    def __init__(self, outgoing: Outgoing, response: Response) -> None:
        self._outgoing, self._response = outgoing, response
        self._started = time.perf_counter()
        self._received = 0

    async def read(self, incoming: Incoming) -> bytes:
        chunk = await incoming.read()
        self._received += len(chunk)
        if self._received > limits.BODY_BYTES:
            raise limits.too_large(f"the reply from {self._outgoing.provider.name}", 502)
        return chunk

    async def receive(self, incoming: Incoming, stream: ResponseSink | None) -> bytes:
        """Reads a response up to its reply's end, and returns what was not passed on to the stream."""
        response, reply = self._response, self._response.reply
        response.status, response.headers = incoming.status, incoming.headers
        if stream is None:
            chunks = []
            while chunk := await self.read(incoming):
                chunks.append(chunk)
            body = b"".join(chunks)
            if incoming.status < 300:
                reply.take_whole(body)
                response.first_token_ms = self._elapsed_ms()
            else:
                response.error = error_in(body)
            return body
        await stream.start(incoming)
        while chunk := await self.read(incoming):
            reply.feed(chunk)
            if reply.begun and response.first_token_ms is None:
                response.first_token_ms = self._elapsed_ms()
            if reply.ended:
                return chunk
            await stream.write(chunk)
        reply.close()
        return b""

    def finish(self, failure: BaseException | None) -> Response:
        """Gives the response its outcome."""
        response, reply = self._response, self._response.reply
        response.duration_ms = self._elapsed_ms()
        if (reply.complete or reply.pending) and not reply.error:
            response.outcome = "ok" if reply.complete else "pending"
        elif isinstance(failure, asyncio.CancelledError | ConnectionError):  # the client has left
            response.outcome = "cancelled"
        else:
            response.outcome = "cut" if reply.begun else "failed"
            why = failure and (str(failure) if isinstance(failure, ClawminiError) else "a fault in clawmini")
            response.error = self._redact(
                why or response.error or reply.error or "the reply stopped before its end"
            )
        return response

    def _elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._started) * 1000, 1)

    def _redact(self, error: str) -> str:
        """Blanks the request's secrets in an error, since providers quote a wrong key back."""
        query = (pair.partition("=")[::2] for pair in self._outgoing.path.partition("?")[2].split("&"))
        for name, value in (*self._outgoing.headers, *query):
            if _SECRET_NAME.search(name) and len(secret := value.rpartition(" ")[2]) >= 6:
                error = error.replace(secret, "[key]")
        return error
