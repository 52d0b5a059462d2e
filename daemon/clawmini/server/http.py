"""Reads requests and writes responses over HTTP."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from clawmini import limits
from clawmini.errors import ClawminiError
from clawmini.formats.spans import dumps
from clawmini.upstream.client import Incoming

# These describe one hop. Bodies are decompressed on the way through, in both directions.
_NOT_PASSED_ON = frozenset((
    "accept-encoding", "connection", "content-encoding", "content-length", "expect", "host", "keep-alive",
    "proxy-authenticate", "proxy-authorization", "te", "trailer", "transfer-encoding", "upgrade",
))  # fmt: skip


def end_to_end(headers: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    return (pair for pair in headers.items() if pair[0].lower() not in _NOT_PASSED_ON)


async def read_body(request: web.BaseRequest) -> bytes:
    if (request.content_length or 0) > limits.BODY_BYTES:
        raise limits.too_large("the request")
    if "Expect" in request.headers:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    chunks, size = [], 0
    try:
        while not request.content.at_eof():
            chunks.append(chunk := await request.content.readany())
            if (size := size + len(chunk)) > limits.BODY_BYTES:
                raise limits.too_large("the request")
    except (web.RequestPayloadError, HttpProcessingError):
        raise ClawminiError("the request's body is cut short, or not in its Content-Encoding") from None
    return b"".join(chunks)


def send_headers(request: web.BaseRequest) -> None:
    """Sends a response's headers, if they are still waiting for its first chunk."""
    with suppress(ConnectionError):
        request.writer.send_headers()


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=dumps(value), status=status, content_type="application/json")


class _Stream(web.StreamResponse):
    _send_headers_immediately = False  # so that they can share a packet with the first chunk


class ClientSink:
    """Hands a provider's response to a client."""

    response: web.StreamResponse

    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request

    async def whole(self, incoming: Incoming, body: bytes) -> None:
        self.response = web.Response(
            body=body, status=incoming.status, headers=list(end_to_end(incoming.headers))
        )

    async def start(self, incoming: Incoming) -> None:
        self.response = _Stream(status=incoming.status, headers=list(end_to_end(incoming.headers)))
        await self.response.prepare(self._request)
        asyncio.get_running_loop().call_soon(send_headers, self._request)  # if that chunk is not at hand

    async def write(self, chunk: bytes) -> None:
        await self.response.write(chunk)
