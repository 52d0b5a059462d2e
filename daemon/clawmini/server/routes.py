"""Routes each request, after the access checks.

/TOKEN/PROVIDER/...          the gateway
/TOKEN/PROVIDER@CLIENT/...   the same, for one client; other programs' requests pass untouched
/TOKEN/-/NAME                commands, and what the page reads
/TOKEN/                      the page
"""

import base64
import hmac
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import lru_cache

from aiohttp import web

from clawmini.errors import ClawminiError
from clawmini.formats import DEFAULT, endpoint_of
from clawmini.gateway import Gateway
from clawmini.server.http import ClientSink, end_to_end, json_response, read_body, send_headers
from clawmini.settings.live import LiveSettings
from clawmini.settings.values import Provider, is_loopback
from clawmini.upstream.client import Outgoing, proxy_for

log = logging.getLogger(__name__)

# How a host's own credentials start, for the hosts whose URL `connect` or `run` can add to a client in a
# place that overrides a later choice of host or sign-in.
KEY_PREFIXES = {
    "api.anthropic.com": re.compile(r"sk-ant-"),
    # Many hosts use a plain "sk-". In OpenAI's older keys, its name follows in Base64.
    "api.openai.com": re.compile(r"sk-(proj-|svcacct-|admin-|[\w-]*T3BlbkFJ)"),
    "chatgpt.com": re.compile(r"(?!sk-)"),  # a sign-in, never an API key
    "generativelanguage.googleapis.com": re.compile(r"AIza|\w{2,4}\."),  # also "AQ." and "ya29."
}
_PLACEHOLDER = re.compile(r"[a-z]+([-_:][a-z]+)*|[A-Z]+([-_:][A-Z]+)*")  # words, such as "proxy-managed"

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Routes:
    """Handles every HTTP request: checks access, then calls the gateway or one of the daemon's handlers."""

    def __init__(
        self, token: str, settings: LiveSettings, gateway: Gateway, own: dict[tuple[str, str], Handler]
    ) -> None:
        self.own = own  # by method and path
        self._token, self._settings, self._gateway = token, settings, gateway

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        token, _, rest = request.raw_path.removeprefix("/").partition("/")
        try:
            _check_access(request.headers, token, self._token)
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
        provider_name, _, only = name.partition("@")
        provider = settings.provider(provider_name)
        if only:
            _check_key_fits_host(request, provider, only)
        headers = [pair for pair in end_to_end(request.headers) if self._token not in pair[1]]
        outgoing = Outgoing(provider, request.method, rest[len(name) :], headers, await read_body(request))
        sink = ClientSink(request)
        await self._gateway.relay(outgoing, request.headers, only, settings, sink)
        return sink.response


@lru_cache(maxsize=16)
def _names_this_machine(host: str) -> bool:
    """Tells whether a Host header is loopback. It is not for a site that points its own name at 127.0.0.1."""
    return is_loopback(re.sub(r":[0-9]+\Z", "", host.lower()).strip("[]"))


def _check_access(headers: Mapping[str, str], given_token: str, token: str) -> None:
    """Lets in only a program on this machine that has the workspace's token, and no other site's page."""
    host = headers.get("Host", "")
    if not _names_this_machine(host):
        raise ClawminiError("the Host header must name this machine, as 127.0.0.1 or localhost", 403)
    if headers.get("Origin", f"http://{host}") != f"http://{host}":
        raise ClawminiError("another site's page cannot use this daemon", 403)
    if not (given_token.isascii() and hmac.compare_digest(given_token, token)):
        raise ClawminiError(
            "the URL lacks this workspace's token; `clawmini url PROVIDER` prints the right one", 401
        )


def _check_key_fits_host(request: web.BaseRequest, provider: Provider, client: str) -> None:
    """Refuses to send a connected client's API key to a host that did not issue it."""
    if (host := provider.host) not in KEY_PREFIXES:
        return
    keys = [request.headers.get(name) for name in ("x-api-key", "x-goog-api-key")]
    keys += [request.headers.get("Authorization", "").partition(" ")[2], request.query.get("key")]
    if not all(_fits(key, provider) for key in keys if key):
        raise ClawminiError(
            f"this API key or sign-in does not look like one for {host}, so it was not sent there; to use "
            f"another host or sign-in, run `clawmini disconnect {client}`, or start it without `clawmini run`"
        )


def _fits(key: str, provider: Provider) -> bool:
    if KEY_PREFIXES[provider.host].match(key):
        return True
    if key.startswith("eyJ"):  # a sign-in's token (JWT), whose claims name the host that it is for
        with suppress(ValueError, IndexError):
            return f"//{provider.host}".encode() in base64.urlsafe_b64decode(key.split(".")[1] + "==")
    # A sandbox's proxy puts the real key in place of a placeholder.
    return bool(_PLACEHOLDER.fullmatch(key) and proxy_for(provider))


def _failed(request: web.BaseRequest, error: ClawminiError) -> web.Response:
    """Returns an error in the wire format that was called, so that its SDK shows the message."""
    send_headers(request)
    if request.writer.output_size and request.transport:
        request.transport.close()  # the answer has begun, and must not look whole
    endpoint = endpoint_of(request.method, request.raw_path)
    message = str(error) if "/-/" in request.raw_path else f"clawmini: {error}"
    return json_response((endpoint.wire if endpoint else DEFAULT).error(error.status, message), error.status)
