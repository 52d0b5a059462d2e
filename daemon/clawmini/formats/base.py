"""The interface of a wire format, with what most formats do by default."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from typing import Literal, NamedTuple

from msgspec import Struct

from clawmini.formats import spans
from clawmini.formats.message import Json, Message, Path, Tool, as_str
from clawmini.formats.reply import Reply
from clawmini.formats.spans import Edit

Purpose = Literal[
    "turn",  # asks a model for a reply
    "count",  # takes the same request, and only counts its tokens
    "compact",  # asks the provider to summarise a conversation
    "fetch",  # gets a reply that was made in the background; its pattern has the group `id`
    "unstamped",  # asks a model, in a way that has no messages to stamp
]


class Endpoint(NamedTuple):
    wire: "Format"
    purpose: Purpose
    groups: dict[str, str]  # of the pattern that its path matched


class Options(Struct):
    """What clawmini needs to know of a request, besides its messages."""

    model: str
    streams: bool
    compacts: bool = False  # the provider is to summarise messages that it may have answered already
    previous_response: str = ""  # the provider holds the messages up to this reply
    conversation: str = ""  # the provider holds the messages under this id
    is_probe: bool = False  # it asks for a single token
    results_are_data: bool = False  # a program reads the tool results, so they must not be stamped

    @property
    def is_held_by_provider(self) -> bool:
        return bool(self.previous_response or self.conversation)


class Format(ABC):
    """What the gateway needs of a format."""

    name: str
    endpoints: Mapping[Purpose, re.Pattern[str]]  # each must match the whole of "METHOD /path"
    messages_field = "messages"
    system_fields: tuple[str, ...] = ()  # `read` gets the value as the content of a system message
    option_fields: tuple[str, ...] = ("model", "stream")
    spreads_replies = False  # one reply can be several items of the list
    stream_type = "text/event-stream"

    @abstractmethod
    def read(self, items: list[Json]) -> Message:
        """Reads one message from its items."""

    @abstractmethod
    def reply(self) -> Reply:
        """Returns an empty reply, to be fed with a provider's response."""

    def parse(self, items: bytes) -> Message:
        """Reads one message from its items' JSON, with commas between. A bare string is the user's text."""
        values = spans.loads(b"[%b]" % items)
        return Message.saying("user", values[0]) if isinstance(values[0], str) else self.read(values)

    def address(self, base: str, path: str, header_names: Set[str]) -> str | None:
        """Joins a provider's base path and a request's, if this format's paths do not lie under that base."""
        return None

    def options(self, fields: Json, endpoint: Endpoint) -> Options:
        """Reads the values of `option_fields`."""
        return Options(as_str(fields.get("model")), bool(fields.get("stream")), endpoint.purpose == "compact")

    def only_loads(self, body: bytes) -> bool:
        """Tells whether a request asks the model nothing, and only has the provider load or unload it."""
        return False

    def text_block(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def append(self, json: bytes, path: Path, text: str) -> Edit:
        """Adds text after the content at `path` of a message. With no path, after the message's own."""
        start, end = spans.locate(json, path or (() if json.startswith(b'"') else ("content",)))
        if json.startswith(b'"', start):
            return end - 1, end - 1, spans.dumps(f"\n\n{text}")[1:-1]
        if not json.startswith(b"[", start):  # it can hold no text, and the provider will say so
            return end, end, b""
        comma = b"," if json[start + 1 : end - 1].strip() else b""
        return end - 1, end - 1, comma + spans.dumps(self.text_block(text))

    def error(self, status: int, message: str) -> Json:
        """Returns an error of ours in the shape that this format's SDKs show."""
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}


class WritableFormat(Format):
    """A format that the daemon's own chats can speak too."""

    path: str

    @abstractmethod
    def write(self, message: Message) -> list[Json]:
        """Returns a message's items."""

    @abstractmethod
    def request(self, model: str, tools: Sequence[Tool]) -> Json:
        """Returns a request for a stream, less its messages."""

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}
