"""The seam between clawmini and a provider: one request in, one answer out."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from msgspec import Struct

from clawmini.errors import ClawminiError
from clawmini.settings.values import Provider


class Outgoing(Struct):
    provider: Provider
    method: str
    path: str  # after the provider's base URL, with any query
    headers: Iterable[tuple[str, str]]
    body: bytes
    patience: float | None = None  # seconds of silence to bear; None leaves that to the client
    streams: bool = False


class ConnectionFailure(ClawminiError):
    """The provider could not be reached, or broke off. Another try may work."""


class Answer(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """Looked up in any case."""

    async def read(self) -> bytes:
        """Whatever has come, as soon as something has; empty at the end."""

    def close(self) -> None:
        """Hangs up if the answer was not read to its end."""


class Transport(Protocol):
    async def send(self, outgoing: Outgoing) -> Answer: ...

    async def close(self) -> None: ...
