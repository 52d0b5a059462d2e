"""What each wire format provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from clawmini.wire.message import Json, Message, Tool
from clawmini.wire.reply import Reply
from clawmini.wire.spans import loads


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    path: str
    counting_path: str | None  # takes the same request, and only counts its tokens
    messages_field: str
    system_field: str | None
    text_block: str
    # Responses spreads one reply over several items, so a message is a list of items in every format.
    spreads_replies: bool
    read: Callable[[list[Json]], Message]
    write: Callable[[Message], list[Json]]
    options: Callable[[str, Sequence[Tool]], Json]  # a streamed request for a model, less its messages
    headers: Callable[[str], dict[str, str]]  # from an API key
    error: Callable[[int, str], Json]
    reply: Callable[[], Reply]

    def parse(self, items: bytes) -> Message:
        """Reads one message: its items, with commas between them. A bare string is the user's text."""
        values = loads(b"[%b]" % items)
        if isinstance(values[0], str):
            return Message.saying("user", values[0])
        return self.read(values)


def bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def openai_error(status: int, message: str) -> Json:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}
