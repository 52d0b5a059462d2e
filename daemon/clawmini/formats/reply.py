"""Puts a provider's reply together, from a stream or from one body."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping

from msgspec import Struct

from clawmini.formats.message import Json, as_dict, as_str
from clawmini.formats.spans import loads

# The reasons to stop that leave a reply unfinished.
CONTEXT_FULL = ("model_length", "model_context_window_exceeded")
OUT_OF_TOKENS = ("length", "max_tokens", "MAX_TOKENS", "max_output_tokens", *CONTEXT_FULL)
_CARRIAGE_RETURN = re.compile(rb"\r\n|\r(?!\Z)")


class Usage(Struct):
    input_tokens: int | None = None  # the next two included
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cache_write_1h_tokens: int | None = None  # of those written, which cost more than for five minutes


class Reply(ABC):
    """Reads a response. It never raises, since the gateway must pass on even what it cannot read.

    A stream is taken as server-sent events. A format with other framing overrides `_on_lines`.
    """

    def __init__(self) -> None:
        self.fresh: list[str] = []  # streamed text that has not been shown yet
        self.begun = False  # a first token has come
        self.complete = False  # the model has stopped of its own accord
        self.ended = False  # the stream's last event has come
        self.pending = False  # the provider is making it in the background
        self.stop: str | None = None
        self.error: str | None = None
        self.response_id: str | None = None
        self.usage = Usage()
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []

    @abstractmethod
    def choices(self) -> list[list[Json]]:
        """Returns the items of each reply so far, as a client would send them back."""

    @abstractmethod
    def _on_event(self, event: Json) -> None: ...

    @abstractmethod
    def _on_whole(self, body: Json) -> None: ...

    def feed(self, chunk: bytes) -> None:
        self._unfinished.append(chunk)
        if b"\n" not in chunk and b"\r" not in chunk:
            return
        pending = b"".join(self._unfinished)
        if b"\r" in pending:  # a last CR waits, as its LF would read as a blank line
            pending = _CARRIAGE_RETURN.sub(b"\n", pending)
        *lines, rest = pending.split(b"\n")
        self._unfinished = [rest]
        self._on_lines(lines)

    def _on_lines(self, lines: list[bytes]) -> None:
        data = self._data
        for line in lines:
            if line:
                if line[:5] == b"data:":
                    data.append(line[5:])
            elif data:
                self._dispatch(b"".join(data))
                data.clear()

    def close(self) -> None:
        """Ends a stream. Some servers leave out the blank line after their last event."""
        self.feed(b"\n\n")

    def take_whole(self, body: bytes) -> None:
        value = object_in(body)
        self.ended = True
        if value.get("error") or not value:
            self.error = error_in(body)
        else:
            self._on_whole(value)

    def _dispatch(self, data: bytes) -> None:
        event = object_in(data)
        if not event and data.strip() == b"[DONE]":
            self.complete = self.ended = True
        elif event.get("error") or event.get("type") == "error":
            self.error, self.ended = error_in(data), True
        else:
            self._on_event(event)


class Response(Struct):
    """What came of a call."""

    reply: Reply
    status: int | None = None
    headers: Mapping[str, str] = {}
    outcome: str = "running"
    error: str | None = None
    first_token_ms: float | None = None
    duration_ms: float | None = None


def error_in(body: bytes) -> str:
    """Returns the message of a provider's error, in whichever shape it came."""
    value = object_in(body.strip().removeprefix(b"[").removesuffix(b"]"))  # Gemini sends a list of one
    error = value.get("error")
    found = (as_dict(error).get("message"), error, value.get("message"), value.get("detail"))
    message = next(filter(None, map(as_str, found)), "")
    # OpenRouter wraps the error of the provider behind it.
    if raw := as_str(as_dict(as_dict(error).get("metadata")).get("raw")):
        message += f": {raw}"
    # At times only the code says what is wrong.
    if message and (code := as_str(as_dict(error).get("code") or value.get("code"))):
        message += f" ({code})"
    if not message and body.lstrip().startswith(b"<"):
        return "a web page in place of a reply; check baseUrl"
    return " ".join((message or body[:2000].decode(errors="replace"))[:2000].split()) or "an empty reply"


def object_in(data: bytes) -> Json:
    """Returns the JSON object that the data holds, or else an empty one."""
    try:
        value = loads(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}  # not `as_dict`: this runs for each event of a stream
