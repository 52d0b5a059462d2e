"""Reads requests. A client sends its whole history each time, and no part of it is read twice.

The start that a request shares with a recent one is cut out before it is scanned. Of the rest, a message
is decoded only if its bytes are new.
"""

from collections.abc import Sequence
from itertools import count, groupby

from msgspec import Struct, field
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from clawmini.errors import ClawminiError
from clawmini.recent import Recent
from clawmini.wire import spans
from clawmini.wire.entry import Entry, Habits, entry_of, own_part
from clawmini.wire.format import Format
from clawmini.wire.message import Json, Message
from clawmini.wire.outline import Outline
from clawmini.wire.request import SYSTEM_FIELD, Options, Request
from clawmini.wire.spans import Span, UnknownShapeError

RECENT_BYTES = 6 * 2**20
_RECENT_REQUESTS = 48
_ENTRIES = 10_000

_serials = count(1)


class _Seen(Struct):
    """What is kept of a recent request."""

    serial: int = 0
    body: memoryview = memoryview(b"")
    first_half: memoryview = memoryview(b"")
    places: list[Span] = []  # these two leave out a system prompt that has a field of its own
    entries: list[Entry] = []
    prompt: list[Entry] = []  # that one, if there is one
    outline: Outline = field(default_factory=Outline)


_NOTHING = _Seen()


def weight_of(request: Request) -> int:
    """Its share of RECENT_BYTES. No request is light, so a new one is compared with only so many."""
    return max(len(request.body), RECENT_BYTES // _RECENT_REQUESTS)


class Reader:
    def __init__(self, wire: Format, habits: Habits) -> None:
        self._wire = wire
        self._habits = habits
        self._recent: Recent[int, _Seen] = Recent(RECENT_BYTES)
        self._entries: dict[int, Entry] = {}
        self._shallow: set[int] = set()
        self._decoded: dict[bytes, Message] = {}  # in the request that is being read

    def read(self, body: bytes) -> Request:
        self._decoded = {}
        earlier, kept = self._recall(body)
        start, end = (earlier.places[0][0], earlier.places[kept][0]) if kept else (0, 0)
        rest = body[:start] + body[end:] if kept else body
        try:
            fields = spans.fields(rest, (0, len(rest)))
            places, entries = self._messages(rest, fields.pop(self._wire.messages_field, None))
            options = self._options(rest, fields)
        except UnicodeDecodeError:
            raise ClawminiError("the request is not in UTF-8") from None
        except ValueError:
            raise UnknownShapeError from None
        if cut := end - start:
            fields = {name: (a, b) if a < start else (a + cut, b + cut) for name, (a, b) in fields.items()}
            places = earlier.places[:kept] + [(a + cut, b + cut) for a, b in places]
            entries = earlier.entries[:kept] + entries
        spans.check_count(len(places))
        request = self._request(body, fields, options, places, entries, earlier, kept)
        view, prompt = memoryview(body), request.entries[: request.system_is_field]
        first_half = view[: places[len(places) // 2][1]]
        seen = _Seen(request.serial, view, first_half, places, entries, prompt, request.outline)
        self._recent.keep(seen.serial, seen, weight_of(request))
        return request

    def build(self, options: Json, messages: Sequence[Message]) -> Request:
        """A request of our own, with one entry for each message."""
        wire, messages, self._decoded = self._wire, list(messages), {}
        if wire.system_field and messages and messages[0].role == "system":
            options = options | {wire.system_field: messages.pop(0).text}
        head = spans.dumps(options | {wire.messages_field: []})
        items = [spans.dumps(wire.write(message))[1:-1] for message in messages]
        places, at = [], len(head) - len(b"]}")
        for item in items:
            places.append((at, at + len(item)))
            at += len(item) + len(b",")
        body = b"%b%b]}" % (head.removesuffix(b"]}"), b",".join(items))
        fields = spans.fields(head, (0, len(head)))
        return self._request(body, fields, options, places, self._entries_at(body, places))

    def _recall(self, body: bytes) -> tuple[_Seen, int]:
        """A recent request, and how many messages it has at the same places."""
        for earlier in reversed(self._recent.values()):
            if body.startswith(earlier.first_half):
                self._recent.take(earlier.serial)
                places, back = earlier.places, 1
                while back < len(places) and not body.startswith(earlier.body[: places[-back][1]]):
                    back *= 2
                # The last one that they share is read again, since a reply's items can go on after it.
                return earlier, max(0, len(places) - back)
        return _NOTHING, 0

    def _messages(self, body: bytes, where: Span | None) -> tuple[list[Span], list[Entry]]:
        if where is None:
            raise UnknownShapeError
        is_text = self._wire.spreads_replies and body.startswith(b'"', where[0])
        places = [where] if is_text else spans.objects(body, where)
        if not places:
            raise UnknownShapeError
        entries = self._entries_at(body, places)
        if self._wire.spreads_replies:
            places = _join_replies(places, entries)
            entries = self._entries_at(body, places)
        return places, entries

    def _options(self, body: bytes, fields: dict[str, Span]) -> Json:
        """Checks each field once: tool definitions are long, and the same in each request."""
        options = {}
        for name, (start, end) in fields.items():
            json = body[start:end]
            if (digest := xxh3_64_intdigest(json)) not in self._shallow:
                spans.check_depth(json, above=1)
                json.decode()
                if len(self._shallow) > 1000:
                    self._shallow.clear()
                self._shallow.add(digest)
            if name in Options.NAMES:
                options[name] = spans.loads(json)
        return options

    def _request(
        self,
        body: bytes,
        fields: dict[str, Span],
        options: Json,
        places: list[Span],
        entries: list[Entry],
        earlier: _Seen = _NOTHING,
        kept: int = 0,
    ) -> Request:
        system, prompt = fields.get(self._wire.system_field or ""), []
        if system and not body.startswith(b"null", system[0]):
            prompt = self._entries_at(body, [system], SYSTEM_FIELD)
            places, entries = [system, *places], prompt + entries
        shared = len(prompt) + kept if kept and prompt == earlier.prompt else 0
        tools_start, tools_end = fields.get("tools", (0, 0))
        decoded, self._decoded = self._decoded, {}
        return Request(
            wire=self._wire,
            habits=self._habits,
            body=body,
            spans=places,
            entries=entries,
            outline=earlier.outline.continued(shared, entries),
            system_is_field=bool(prompt),
            options=Options.of(options),
            tools_digest=xxh3_64_digest(body[tools_start:tools_end]),
            decoded=decoded,
            serial=next(_serials),
            follows=earlier.serial,
            shared=shared,
        )

    def _entries_at(self, body: bytes, places: list[Span], wrapping: bytes = b"%b") -> list[Entry]:
        known, view, seed = self._entries, memoryview(body), len(wrapping)
        if len(known) > _ENTRIES + 2 * len(places):
            known.clear()
        entries = []
        for start, end in places:
            name = xxh3_64_intdigest(view[start:end], seed)
            if (entry := known.get(name)) is None:
                json = body[start:end]
                spans.check_depth(json, above=2)
                whole = self._wire.parse(wrapping % json)
                own = own_part(whole, self._habits)
                entry = known[name] = entry_of(whole, own, json, self._habits)
                self._decoded[entry.fingerprint] = own
            entries.append(entry)
        return entries


def _join_replies(places: list[Span], entries: list[Entry]) -> list[Span]:
    joined: list[Span] = []
    pairs = zip(places, entries, strict=True)
    for is_reply, group in groupby(pairs, lambda pair: pair[1].role == "assistant"):
        run = [place for place, _ in group]
        joined += [(run[0][0], run[-1][1])] if is_reply else run
    return joined
