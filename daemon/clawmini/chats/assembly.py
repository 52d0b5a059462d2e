"""Turns a chat's stored rows into a request."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from clawmini.chats.tools import tools_for
from clawmini.core.cache import PrefixCache
from clawmini.core.request import Request, build
from clawmini.formats import WRITABLE
from clawmini.formats.base import WritableFormat
from clawmini.formats.message import Message, Tool
from clawmini.history import messages
from clawmini.history.database import Connection, Record
from clawmini.history.messages import Row
from clawmini.settings.values import ECHO, Provider, Settings

_CACHE = PrefixCache()


class Setup(NamedTuple):
    """All that comes before a chat's messages. It holds still within a turn."""

    provider: Provider
    model: str
    style: str
    tool_interval: float | None
    system_prompt: str | None
    tools: Sequence[Tool]

    @classmethod
    def of(cls, settings: Settings, model: str | None = None) -> "Setup":
        prompt = settings.system_prompt if (settings.system_prompt or "").strip() else None
        provider, name = settings.resolve(model or settings.model)
        return cls(
            provider, name, settings.style.name, settings.tool_stamp_seconds, prompt, tools_for(settings)
        )

    @property
    def wire(self) -> WritableFormat:
        return WRITABLE[self.provider.api]

    def build(self, said: Sequence[Message]) -> Request:
        prompt = [Message.saying("system", self.system_prompt)] if self.system_prompt else []
        fields = self.wire.request(self.model, self.tools) | self.provider.options(self.model)
        return build(_CACHE, self.wire, fields, [*prompt, *said])


class Item(NamedTuple):
    row: Row
    message: Message
    record: Record


def read_items(db: Connection, chat_id: int) -> list[Item]:
    return [Item(messages.row_of(r), messages.message_of(r), r) for r in messages.in_context(db, chat_id)]


def sendable(items: list[Item], setup: Setup) -> list[Item]:
    """Leaves out what this provider must not get: echo's replies, blanks, and calls with no result."""
    kept, results = [], 0
    for item in reversed(items):
        message = item.message
        if not setup.tools:
            message = message.with_parts(
                [part for part in message.parts if part.kind not in ("call", "result")]
            )
        elif unanswered := message.calls[results:]:  # the daemon was stopped before it ran them
            message = message.with_parts(
                [part for part in message.parts if all(part is not c for c in unanswered)]
            )
        results = results + 1 if message.results else 0
        from_echo = item.record["provider"] == ECHO != setup.provider.name
        if not from_echo and (message.text.strip() or message.calls or message.results):
            kept.append(item._replace(message=message))
    return kept[::-1]


def assemble(items: list[Item], setup: Setup) -> Request:
    """Writes the request for a chat's items. A model's thinking goes back only to that model.

    A signature covers all that came before it, so signed thinking is left out once any of that has changed.
    """
    bare = setup.build([])
    now = (setup.style, bare.prompt_digest(undated=False), bare.tools_digest)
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
    request = setup.build(said[::-1])
    request.rows = [item.row for item in items]
    return request
