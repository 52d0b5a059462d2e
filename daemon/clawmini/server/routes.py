"""Routes each request, after the access checks.

/TOKEN/PROVIDER/...   the gateway
/TOKEN/-/NAME         commands, and what the page reads
/TOKEN/               the page
"""

import logging
from collections.abc import Awaitable, Callable

from aiohttp import web

from clawmini.errors import ClawminiError
from clawmini.gateway.relay import Gateway, endpoint_of
from clawmini.providers.transport import Outgoing
from clawmini.server import guard
from clawmini.server.http import ClientOutlet, end_to_end, json_response, read_body
from clawmini.settings.live import LiveSettings
from clawmini.wire import CHAT

log = logging.getLogger(__name__)

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Routes:
    def __init__(
        self, token: str, settings: LiveSettings, gateway: Gateway, own: dict[tuple[str, str], Handler]
    ) -> None:
        self.own = own  # by method and path
        self._token, self._settings, self._gateway = token, settings, gateway

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        token, _, rest = request.raw_path.removeprefix("/").partition("/")
        try:
            guard.check(request.headers, token, self._token)
            if "websocket" in request.headers.get("Upgrade", "").lower():
                raise ClawminiError("the gateway speaks plain HTTP, not WebSocket", 426)
            path = rest.partition("?")[0]
            if path and not path.startswith("-/"):
                return await self._relay(request, path.partition("/")[0], rest)
            if (handler := self.own.get((request.method, path))) is None:
                raise ClawminiError("there is no such route", 404)
            return await handler(request)
        except ConnectionError:
            return web.Response(status=499)  # the client has gone
        except ClawminiError as error:
            if error.status >= 500:
                log.warning("%s", error)
            return _failed(request, error)
        except Exception:
            log.exception("a request failed")
            return _failed(
                request, ClawminiError("a fault in clawmini; `clawmini logs` has the details", 500)
            )

    async def _relay(self, request: web.BaseRequest, name: str, rest: str) -> web.StreamResponse:
        settings = self._settings.current()
        provider = settings.provider(name)
        headers = [pair for pair in end_to_end(request.headers) if self._token not in pair[1]]
        outgoing = Outgoing(provider, request.method, rest[len(name) :], headers, await read_body(request))
        outlet = ClientOutlet(request)
        await self._gateway.relay(outgoing, request.headers, settings, outlet)
        return outlet.response


def _failed(request: web.BaseRequest, error: ClawminiError) -> web.Response:
    """Returns an error in the wire format that was called, so that its SDK shows the message."""
    if request.writer.output_size and request.transport:
        request.transport.close()  # the answer has begun, and must not look whole
    endpoint = endpoint_of(request.raw_path)
    message = str(error) if "/-/" in request.raw_path else f"clawmini: {error}"
    return json_response((endpoint.wire if endpoint else CHAT).error(error.status, message), error.status)
