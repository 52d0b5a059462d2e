"""Reaches providers over HTTP, adding nothing to a request: no retry, redirect, cookie or header."""

import os
import re
import ssl
import sys
import urllib.request
from collections.abc import Iterable, Mapping
from functools import lru_cache

import aiohttp
import truststore
from msgspec import Struct
from yarl import URL

from clawmini.errors import ClawminiError
from clawmini.formats import FORMATS
from clawmini.settings.values import ECHO, Provider
from clawmini.upstream.echo import echo

CONNECT_SECONDS = 10.0


class Outgoing(Struct):
    """A request to a provider."""

    provider: Provider
    method: str
    path: str  # after the provider's base URL, with any query
    headers: Iterable[tuple[str, str]]
    body: bytes
    read_timeout: float | None = None  # seconds; None leaves that to the client
    streams: bool = False


class ConnectionFailure(ClawminiError):
    """The provider could not be reached, or broke off. Another try may work."""


class Incoming:
    """A provider's response, as it comes in. This base holds the whole of one."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes = b"") -> None:
        self.status, self.headers, self._body = status, headers, body

    async def read(self) -> bytes:
        """Returns whatever has come, as soon as something has. At the end that is nothing."""
        body, self._body = self._body, b""
        return body

    async def read_all(self) -> bytes:
        chunks = []
        while chunk := await self.read():
            chunks.append(chunk)
        return b"".join(chunks)

    def close(self) -> None:
        """Hangs up, if the response was not read to its end."""


@lru_cache(maxsize=256)
def url_for(provider: Provider, path: str, header_names: frozenset[str] = frozenset()) -> URL:
    """Joins a base URL and a path. Clients disagree on which of them holds `/v1`, so it is sent once."""
    base = URL(provider.base_url)
    for wire in FORMATS.values():
        if whole := wire.address(base.raw_path.rstrip("/"), path, header_names):
            return URL(str(base.with_path("")).rstrip("/") + whole, encoded=True)
    bare = re.sub(r"^(?:/v1(?=[/?]|$))+", "", path)
    # Anthropic's SDK adds its /v1 whatever versions the base URL has further up.
    if re.search(r"/v\d[^/]*/?$" if bare.startswith("/messages") else r"/v\d", base.path):
        path = bare
    elif bare != path or (provider.api == "anthropic" and path.startswith("/messages")):
        path = f"/v1{bare}"
    return URL(str(base).rstrip("/") + path, encoded=True)


@lru_cache(maxsize=64)
def proxy_for(provider: Provider) -> str | None:
    """Finds the proxy. aiohttp's `trust_env` would send passwords from .netrc, and take a thread."""
    if provider.is_local or urllib.request.proxy_bypass(provider.host):
        return None
    proxies, scheme = urllib.request.getproxies(), URL(provider.base_url).scheme
    proxy = proxies.get(scheme) or proxies.get("all")
    if proxy and proxy.lower().startswith("socks"):  # going round it could be a leak
        raise ClawminiError(
            f"clawmini cannot use a SOCKS proxy; name an HTTP proxy in {scheme.upper()}_PROXY, "
            f"or add {provider.host} to NO_PROXY, and restart the daemon",
            502,
        )
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _trust() -> ssl.SSLContext | bool:
    """Returns what checks a provider's certificate: the system's trust store, unless SSL_CERT_FILE is set.

    Where that store is OpenSSL's own file, aiohttp has read it once. truststore would take 25 ms to read it
    again for each connection.
    """
    if ssl.get_default_verify_paths().cafile and (sys.platform == "linux" or "SSL_CERT_FILE" in os.environ):
        return True
    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@lru_cache(maxsize=4)
def _timeout(read_timeout: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=read_timeout)


def _failure(outgoing: Outgoing, error: Exception, doing: str) -> ClawminiError:
    """Words a failure. aiohttp's own messages can hold the URL, and a key with it."""
    who = f"{outgoing.provider.name} at {URL(outgoing.provider.base_url).raw_authority}"
    if isinstance(error, aiohttp.SocketTimeoutError):
        return ClawminiError(f"{who} was silent for {outgoing.read_timeout:g} seconds", 504)
    if isinstance(error, TimeoutError):
        why = "timed out"
    elif isinstance(error, aiohttp.ClientSSLError):
        why = "TLS failed; check its certificate and the URL's scheme"
    elif isinstance(error, aiohttp.ClientConnectorDNSError):
        why = "the host is not known"
    elif isinstance(error, aiohttp.ClientHttpProxyError | aiohttp.ClientProxyConnectionError):
        why = "the proxy refused"
    elif isinstance(error, OSError) and error.errno:
        why = os.strerror(error.errno).lower()
    elif isinstance(error, aiohttp.ClientResponseError):
        why = "it does not speak HTTP"
    else:
        why = "the connection was closed"
    return ConnectionFailure(f"{doing} {who}: {why}", 502)


class _OverHttp(Incoming):
    def __init__(self, outgoing: Outgoing, response: aiohttp.ClientResponse) -> None:
        super().__init__(response.status, response.headers)
        self._outgoing = outgoing
        self._response = response

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise _failure(self._outgoing, error, "lost the reply from") from None

    def close(self) -> None:
        self._response.close()  # one that was read to its end has gone back to the pool already


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
        max_line_size=65_536,
        max_field_size=65_536,
    )


class ProviderClient:
    def __init__(self) -> None:
        trust = _trust()
        self._pooled = _session(aiohttp.TCPConnector(ssl=trust, limit=0, keepalive_timeout=30))
        # llama-server offers to keep a connection, then closes it just after a stream, under the next
        # request. So a stream has a connection to itself until an answer has shown another server there.
        self._single_use = _session(aiohttp.TCPConnector(ssl=trust, limit=0, force_close=True))
        self._keeps_connections: dict[str, bool] = {}

    async def send(self, outgoing: Outgoing) -> Incoming:
        if outgoing.provider.name == ECHO:
            kind, body = echo(outgoing.path, outgoing.body)
            return Incoming(200, {"Content-Type": kind}, body)
        base_url = outgoing.provider.base_url
        headers = list(outgoing.headers)
        may_close = outgoing.streams and not self._keeps_connections.get(base_url)
        session = self._single_use if may_close else self._pooled
        try:
            response = await session.request(
                outgoing.method,
                url_for(outgoing.provider, outgoing.path, frozenset([name.lower() for name, _ in headers])),
                headers=headers,
                data=outgoing.body or None,
                allow_redirects=False,
                proxy=proxy_for(outgoing.provider),
                timeout=_timeout(outgoing.read_timeout),
            )
        except (aiohttp.ClientError, OSError) as error:
            raise _failure(outgoing, error, "cannot reach") from None
        self._keeps_connections[base_url] = response.headers.get("Server") != "llama.cpp"
        return _OverHttp(outgoing, response)

    async def close(self) -> None:
        await self._pooled.close()
        await self._single_use.close()
