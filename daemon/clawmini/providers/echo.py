"""The built-in provider, which shows what a model would receive. It speaks Chat Completions."""

from clawmini.errors import ClawminiError
from clawmini.providers.transport import Answer, Outgoing
from clawmini.wire import CHAT
from clawmini.wire.message import table, tables
from clawmini.wire.spans import dumps, loads

OPENING = "A model would receive: "


class _Answer:
    status = 200

    def __init__(self, content_type: str, body: bytes) -> None:
        self.headers = {"Content-Type": content_type}
        self._body = body

    async def read(self) -> bytes:
        body, self._body = self._body, b""
        return body

    def close(self) -> None:
        self._body = b""


class Echo:
    async def send(self, outgoing: Outgoing) -> Answer:
        request = table(loads(outgoing.body)) if outgoing.path.endswith(CHAT.path) and outgoing.body else {}
        if not (messages := tables(request.get("messages"))):
            raise ClawminiError(f"echo answers only messages that are sent to {CHAT.path}", 404)
        message = {"role": "assistant", "content": OPENING + CHAT.read(messages[-1:]).text}
        head, choice = {"id": "echo", "created": 0, "model": "echo"}, {"index": 0, "finish_reason": "stop"}
        if request.get("stream"):
            chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
            return _Answer("text/event-stream", b"data: %b\n\ndata: [DONE]\n\n" % dumps(chunk))
        whole = head | {"object": "chat.completion", "choices": [choice | {"message": message}]}
        return _Answer("application/json", dumps(whole))

    async def close(self) -> None:
        """It holds nothing."""
