"""Turns a chat's stored rows into a request. A message is read and written once, and not at each turn."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from clawmini.chats import quirks
from clawmini.chats.quirks import Quirk
from clawmini.chats.tools import tools_for
from clawmini.core import stamping
from clawmini.core.cache import PrefixCache
from clawmini.core.request import Request, build
from clawmini.formats import WRITABLE
from clawmini.formats.base import WritableFormat
from clawmini.formats.message import Json, Message, Tool
from clawmini.formats.spans import dumps
from clawmini.history import calls, messages
from clawmini.history.database import Connection, Record
from clawmini.history.layouts import shared_start
from clawmini.history.messages import Row
from clawmini.settings.values import ECHO, Provider, Settings

_STEP = 100  # messages, which take a millisecond or two to read


class Setup(NamedTuple):
    """All that a request is made of, besides the chat's messages."""

    provider: Provider
    model: str
    style: str
    tool_interval: float | None
    system_prompt: str | None
    all_tools: Sequence[Tool]
    quirks: frozenset[Quirk]

    @classmethod
    def of(cls, settings: Settings, model: str | None = None) -> "Setup":
        prompt = settings.system_prompt if (settings.system_prompt or "").strip() else None
        provider, name = settings.resolve(model or settings.model)
        style, interval = settings.style.name, settings.tool_stamp_seconds
        return cls(provider, name, style, interval, prompt, tools_for(settings), quirks.known(provider, name))

    @property
    def wire(self) -> WritableFormat:
        return WRITABLE[self.provider.api]

    @property
    def tools(self) -> Sequence[Tool]:
        """The tools that the model is offered."""
        return () if Quirk.NO_TOOLS in self.quirks or Quirk.PLAIN in self.quirks else self.all_tools

    def having(self, *more: Quirk) -> "Setup":
        return self._replace(quirks=self.quirks.union(more))

    def fields(self, chat_id: int) -> Json:
        return quirks.adapt_fields(self.wire.request(self.model, self.tools), self.quirks, chat_id)


class Item(Struct, gc=False):
    """A message as one setup sends it."""

    row: Row
    place: int  # of its id among the draft's
    role: str
    size: int  # bytes of text
    json: bytes
    # Of a reply:
    unsigned: bytes | None  # its JSON without its signed thinking, if it has any
    same_setup: bool  # as that of the call that brought it
    length: int | None  # how many messages that call held
    input_tokens: int | None


def ids_for(db: Connection, chat_id: int, setup: Setup, held_by: Callable[[int], list[int]]) -> list[int]:
    """Returns the messages that a model is to get. They start where its last answered request did.

    So a cut needs no record of its own, and holds only for the model that needed it. `held_by` gives the ids
    of a call's messages.
    """
    call = calls.last_replied_by(db, chat_id, setup.provider.name, setup.model)
    return messages.in_context(db, chat_id, held_by(call["id"])[-call["length"] :] if call else [])


class Draft:
    """A chat's next request, which is kept from one turn to the next.

    A stored message never changes, so all that is here follows from the setup and the list of ids. That list
    is read anew for each request, and shows whatever was deleted, imported or marked meanwhile.
    """

    def __init__(self, chat_id: int, setup: Setup) -> None:
        self.chat_id, self.setup = chat_id, setup
        self.ids: list[int] = []
        self.items: list[Item] = []
        # These repeat what the items hold, so that writing a request need not visit each.
        self._rows: list[Row] = []
        self._written: list[bytes] = []
        self._has_signatures = False
        self._done = 0  # how many of the ids were read
        self._cache = PrefixCache(most=1)
        bare = next(filter(None, self._build([])))
        self.bare_size = self.size = len(bare.body)  # bytes with no message, and of the last request
        self._made_with = (setup.style, bare.prompt_digest(undated=False), bare.tools_digest)

    def hold(self, ids: list[int]) -> None:
        """Says which messages the request is to have. `read_more` reads those that are new."""
        self._done, self.ids = min(self._done, shared_start(ids, self.ids)), ids

    def read(self, db: Connection, ids: list[int]) -> None:
        """Reads these messages at once."""
        self.hold(ids)
        while self.read_more(db):
            pass

    def read_more(self, db: Connection) -> bool:
        """Reads the next few messages, and returns whether any are left."""
        start = 0
        while self.items:  # how a message is sent can depend on the rest of its turn
            last = self.items.pop()
            if last.role == "user" and last.place < self._done:
                start = last.place
                break
        self._done = min(self._done + _STEP, len(self.ids))
        places = {row_id: place for place, row_id in enumerate(self.ids[start : self._done], start)}
        found = _sendable(messages.with_calls(db, list(places)), self.setup)
        items, kept = [self._item(one, message, places[one["id"]]) for one, message in found], len(self.items)
        self.items += items
        self._rows[kept:], self._written[kept:] = [one.row for one in items], [one.json for one in items]
        self._has_signatures |= any(one.unsigned for one in items)
        return self._done < len(self.ids)

    def write(self) -> Iterator[Request | None]:
        """Yields the request, and before that None wherever the work can be paused.

        A signature covers all that came before it, so signed thinking is left out once any of it changes.
        """
        written = self._written
        if self._has_signatures:
            written, changed = list(written), False
            for before, item in reversed(list(enumerate(self.items))):
                changed |= item.role == "assistant" and not (item.same_setup and item.length == before)
                if changed and item.unsigned:
                    written[before] = item.unsigned
        for request in self._build(written):
            if request:
                request.chat_id, request.rows, self.size = self.chat_id, self._rows, len(request.body)
                yield from stamping.look_ahead(request, self.setup.style)
            yield request

    def _build(self, written: list[bytes]) -> Iterator[Request | None]:
        setup = self.setup
        return build(self._cache, setup.wire, setup.fields(self.chat_id), setup.system_prompt, written)

    def _item(self, record: Record, message: Message, place: int) -> Item:
        """Writes a message. A model's thinking goes back only to that model."""
        setup = self.setup
        same_model = (record["provider"], record["model"]) == (setup.provider.name, setup.model)
        if message.role == "assistant" and (not same_model or Quirk.PLAIN in setup.quirks):
            message = _without_thinking(message)
        made_with = (record["style"], record["system_digest"], record["tools_digest"])
        return Item(
            messages.row_of(record),
            place,
            message.role,
            sum(len(part.text.encode(errors="replace")) for part in message.parts),
            self._json(message),
            self._json(_without_thinking(message)) if message.signatures else None,
            same_model and made_with == self._made_with,
            record["length"],
            record["input_tokens"],
        )

    def _json(self, message: Message) -> bytes:
        adapted = quirks.adapt_message(message, self.setup.quirks) if self.setup.tools else message
        return dumps(self.setup.wire.write(adapted))[1:-1]


def _sendable(records: list[Record], setup: Setup) -> list[tuple[Record, Message]]:
    """Leaves out what this provider must not get: echo's replies, blanks, and calls with no result.

    If roles must alternate, only the last of several questions or replies in a row is kept.
    """
    kept: list[tuple[Record, Message]] = []
    results, alternates = 0, Quirk.MUST_ALTERNATE in setup.quirks
    for record in reversed(records):
        message = messages.message_of(record)
        is_before_user = bool(kept) and kept[-1][1].role == "user"
        if not setup.tools or (is_before_user and Quirk.NO_USER_AFTER_RESULT in setup.quirks):
            message = message.with_parts(
                [part for part in message.parts if part.kind not in ("call", "result")]
            )
        elif unanswered := message.calls[results:]:  # the daemon was stopped before it ran them
            message = message.with_parts(
                [part for part in message.parts if all(part is not c for c in unanswered)]
            )
        results = results + 1 if message.results else 0
        from_echo = record["provider"] == ECHO != setup.provider.name
        repeats = alternates and kept and kept[-1][1].role == message.role != "tool"
        if not (from_echo or repeats) and (message.text.strip() or message.calls or message.results):
            kept.append((record, message))
    while alternates and kept and kept[-1][1].role != "user":
        kept.pop()
    return kept[::-1]


def _without_thinking(message: Message) -> Message:
    return message.with_parts(
        [replace(part, source=None) for part in message.parts if part.kind != "thinking"]
    )
