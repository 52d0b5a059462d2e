"""The outlet of a chat's own call: shows the reply's text as it comes."""

from collections.abc import Callable

from clawmini.providers.transport import Answer
from clawmini.stamps.rules import StampStripper
from clawmini.wire.format import Format
from clawmini.wire.reply import Reply

Tell = Callable[[str, str], None]  # "text" or "notice", and what to show


class Screen:
    def __init__(self, wire: Format, reply: Reply, style: str, tell: Tell) -> None:
        self.shown = False
        self._wire, self._reply, self._hider, self._tell = wire, reply, StampStripper(style), tell

    async def whole(self, answer: Answer, body: bytes) -> None:
        if items := self._reply.items():
            self._show(self._hider.feed(self._wire.read(items).text))

    async def start(self, answer: Answer) -> None:
        """Nothing is shown before there is text."""

    async def write(self, chunk: bytes) -> None:
        self._show(self._hider.feed("".join(self._reply.fresh)))
        self._reply.fresh.clear()

    def flush(self) -> None:
        self._show(self._hider.feed("".join(self._reply.fresh)) + self._hider.flush())

    def _show(self, text: str) -> None:
        if text:
            self.shown = True
            self._tell("text", text)
