"""Turns a chat's stored rows into a request."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from clawmini.chats.tools import tools_for
from clawmini.history import messages
from clawmini.history.database import Connection, Record
from clawmini.history.messages import Row
from clawmini.providers import stamping
from clawmini.settings.values import ECHO, Provider, Settings
from clawmini.wire import FORMATS
from clawmini.wire.entry import Habits
from clawmini.wire.message import Message, Tool
from clawmini.wire.reader import Reader
from clawmini.wire.request import Request

_READERS = {name: Reader(wire, Habits()) for name, wire in FORMATS.items()}
_UNSTORED_PROMPT = Row(0, "prompt", None, False, None, None, False)


class Setup(NamedTuple):
    """All that comes before a chat's messages. It holds still within a turn."""

    provider: Provider
    model: str
    style: str
    system_prompt: str | None
    tools: Sequence[Tool]

    @classmethod
    def of(cls, settings: Settings, model: str | None = None) -> "Setup":
        prompt = settings.system_prompt if (settings.system_prompt or "").strip() else None
        return cls(
            *settings.resolve(model or settings.model), settings.style.name, prompt, tools_for(settings)
        )

    def build(self, said: Sequence[Message]) -> Request:
        prompt = [Message.saying("system", self.system_prompt)] if self.system_prompt else []
        options = FORMATS[self.provider.api].options(self.model, self.tools) | self.provider.options(
            self.model
        )
        return _READERS[self.provider.api].build(options, [*prompt, *said])


class Item(NamedTuple):
    row: Row
    message: Message
    record: Record


def read_items(db: Connection, chat_id: int) -> list[Item]:
    return [Item(messages.row_of(r), messages.message_of(r), r) for r in messages.in_context(db, chat_id)]


def sendable(items: list[Item], setup: Setup) -> list[Item]:
    """Without what this provider must not get: echo's replies, tool rounds if it has no tools, blanks."""
    kept = []
    for item in items:
        message = item.message
        if not setup.tools:
            parts = (part for part in message.parts if part.kind not in ("call", "result"))
            message = message.with_parts(list(parts))
        from_echo = item.record["provider"] == ECHO != setup.provider.name
        if not from_echo and (message.text.strip() or message.calls or message.results):
            kept.append(item._replace(message=message))
    return kept


def assemble(items: list[Item], setup: Setup) -> Request:
    """A model's thinking goes back only to that model.

    A signature covers all that came before it, so signed thinking is left out once any of that has changed.
    """
    bare = setup.build([])
    now = (setup.style, stamping.system_digest(bare, undated=False), bare.tools_digest)
    said, unchanged = [], True
    for before, (_, message, record) in reversed(list(enumerate(items))):
        if message.role == "assistant":
            same_model = (record["provider"], record["model"]) == (setup.provider.name, setup.model)
            then = (record["style"], record["system_digest"], record["tools_digest"])
            unchanged = unchanged and same_model and then == now and record["length"] == before
            if not same_model or (not unchanged and message.signatures):
                parts = (replace(part, source=None) for part in message.parts if part.kind != "thinking")
                message = message.with_parts(list(parts))
        said.append(message)
    return setup.build(said[::-1])


def preview(items: list[Item], setup: Setup) -> bytes:
    """The request that `items` give now. Nothing is stored."""
    rows = [_UNSTORED_PROMPT] * bool(setup.system_prompt) + [item.row for item in items]
    return stamping.stamp(assemble(items, setup), rows, setup.style).body
