"""A request as its bytes and where its messages lie in them. No message is decoded twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from clawmini.errors import ClawminiError
from clawmini.wire import spans
from clawmini.wire.entry import Entry, Habits, Spot, entry_of, own_part
from clawmini.wire.format import Format
from clawmini.wire.message import Json, Message, string, table
from clawmini.wire.spans import Span, UnknownShapeError

_REMEMBERED = 30_000
_SYSTEM = b'{"role":"system","content":%b}'
_SMALL_FIELDS = ("model", "stream", "previous_response_id", "conversation")


@dataclass(slots=True)
class Request:
    wire: Format
    habits: Habits
    body: bytes
    spans: list[Span]
    entries: list[Entry]  # one for each span; the system prompt counts as a message in every format
    system_is_field: bool
    options: Json  # at least those of `_SMALL_FIELDS` that it has
    tools_digest: bytes

    @property
    def model(self) -> str:
        return string(self.options.get("model"))

    @property
    def previous_response(self) -> str:
        return string(self.options.get("previous_response_id"))

    @property
    def conversation(self) -> str:
        given = self.options.get("conversation")
        return string(table(given).get("id") or given)

    def items(self, index: int) -> bytes:
        start, end = self.spans[index]
        return _SYSTEM % self.body[start:end] if index == 0 and self.system_is_field else self.body[start:end]

    def message(self, index: int) -> Message:
        return own_part(self.wire.parse(self.items(index)), self.habits)

    def find_spot(self, index: int) -> Spot:
        entry = self.entries[index]
        start, end = spans.locate(
            self.items(index), ("content",) if entry.text_path is None else entry.text_path
        )
        inside = (end - 1, end - 1) if entry.text_path is None else (start + 1, end - 1)
        entry.spot = Spot(*inside, in_new_block=entry.text_path is None)
        return entry.spot


class Reader:
    """Reads requests of one format. A client sends its whole history each time, so entries are remembered."""

    def __init__(self, wire: Format, habits: Habits) -> None:
        self._wire = wire
        self._habits = habits
        self._entries: dict[int, Entry] = {}
        self._shallow: set[bytes] = set()

    def read(self, body: bytes) -> Request:
        wire = self._wire
        fields = spans.fields(body, (0, len(body)))
        where = fields.pop(wire.messages_field, None)
        for start, end in fields.values():
            self._check_field(body[start:end])
        if where is None:
            raise UnknownShapeError
        is_text = wire.spreads_replies and body.startswith(b'"', where[0])
        places = [where] if is_text else spans.objects(body, where)
        if not places:
            raise UnknownShapeError
        try:
            entries = self._entries_at(body, places)
            if wire.spreads_replies:
                places = _join_replies(places, entries)
                entries = entries if len(entries) == len(places) else self._entries_at(body, places)
            options = {
                name: spans.loads(body[slice(*fields[name])]) for name in _SMALL_FIELDS if name in fields
            }
            return self._request(body, places, entries, fields, options)
        except UnicodeDecodeError:
            raise ClawminiError("the request is not in UTF-8") from None
        except ValueError:
            raise UnknownShapeError from None

    def build(self, options: Json, messages: Sequence[Message]) -> Request:
        """A request of our own, with one entry for each message."""
        wire, messages = self._wire, list(messages)
        if wire.system_field and messages and messages[0].role == "system":
            options = options | {wire.system_field: messages.pop(0).text}
        head = spans.dumps(options | {wire.messages_field: []})
        fields = spans.fields(head, (0, len(head)))
        items = [spans.dumps(wire.write(message))[1:-1] for message in messages]
        places, at = [], len(head) - len(b"]}")
        for item in items:
            places.append((at, at + len(item)))
            at += len(item) + len(b",")
        body = b"%b%b]}" % (head.removesuffix(b"]}"), b",".join(items))
        return self._request(body, places, self._entries_at(body, places), fields, options)

    def _request(
        self, body: bytes, places: list[Span], entries: list[Entry], fields: dict[str, Span], options: Json
    ) -> Request:
        system = fields.get(self._wire.system_field or "")
        has_system = system is not None and not body.startswith(b"null", system[0])
        if system and has_system:
            places, entries = [system, *places], [*self._entries_at(body, [system], _SYSTEM), *entries]
        tools = xxh3_64_digest(body[slice(*fields.get("tools", (0, 0)))])
        return Request(self._wire, self._habits, body, places, entries, has_system, options, tools)

    def _entries_at(self, body: bytes, places: list[Span], wrapping: bytes = b"%b") -> list[Entry]:
        known, view, seed = self._entries, memoryview(body), len(wrapping)
        if len(known) > _REMEMBERED + 2 * len(places) and wrapping != _SYSTEM:
            known.clear()
        entries = []
        for start, end in places:
            name = xxh3_64_intdigest(view[start:end], seed)
            if (entry := known.get(name)) is None:
                json = body[start:end]
                spans.check_depth(json, above=2)
                entry = known[name] = entry_of(self._wire.parse(wrapping % json), json, self._habits)
            entries.append(entry)
        return entries

    def _check_field(self, json: bytes) -> None:
        """Tool definitions are long, and the same in each request."""
        name = xxh3_64_digest(json)
        if name not in self._shallow:
            spans.check_depth(json, above=1)
            if len(self._shallow) > 1000:
                self._shallow.clear()
            self._shallow.add(name)


def _join_replies(places: list[Span], entries: list[Entry]) -> list[Span]:
    joined: list[Span] = []
    for is_reply, group in groupby(
        zip(places, entries, strict=True), lambda pair: pair[1].role == "assistant"
    ):
        run = [place for place, _ in group]
        joined += [(run[0][0], run[-1][1])] if is_reply else run
    return joined
