"""Reads requests. A client sends its whole history each time, and no part of it is read twice.

The start that a request shares with a recent one is cut out before it is scanned. Of the rest, a message
is decoded only if its bytes are new.
"""

from collections.abc import Sequence
from itertools import count, groupby

from msgspec import Struct
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from clawmini.errors import ClawminiError
from clawmini.wire import spans
from clawmini.wire.entry import Entry, Habits, entry_of, own_part
from clawmini.wire.format import Format
from clawmini.wire.message import Json, Message
from clawmini.wire.recall import NO_OVERLAP, Overlap, Recall
from clawmini.wire.request import SYSTEM_FIELD, Options, Request
from clawmini.wire.spans import Span, UnknownShapeError

_ENTRIES = 10_000

_serials = count(1)


class _Scan(Struct):
    body: bytes
    fields: dict[str, Span]
    options: Json
    places: list[Span]  # of the messages that it lists
    entries: list[Entry]


class Reader:
    def __init__(self, wire: Format, habits: Habits) -> None:
        self._wire = wire
        self._habits = habits
        self._recall = Recall()
        self._entries: dict[int, Entry] = {}
        self._shallow: set[int] = set()
        self._decoded: dict[bytes, Message] = {}  # in the request that is being read

    def read(self, body: bytes) -> Request:
        self._decoded = {}
        overlap = self._recall.take(body)
        start, end = overlap.extent
        cut = end - start
        try:
            rest = self._scan(body[:start] + body[end:] if cut else body)
        except UnicodeDecodeError:
            raise ClawminiError("the request is not in UTF-8") from None
        except ValueError:
            raise UnknownShapeError from None
        fields = {name: (a, b) if a < start else (a + cut, b + cut) for name, (a, b) in rest.fields.items()}
        places = overlap.spans + [(a + cut, b + cut) for a, b in rest.places]
        spans.check_count(len(places))
        request = self._request(
            _Scan(body, fields, rest.options, places, overlap.entries + rest.entries), overlap
        )
        self._recall.keep(request)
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
        return self._request(_Scan(body, fields, options, places, self._entries_at(body, places)), NO_OVERLAP)

    def _scan(self, body: bytes) -> _Scan:
        fields = spans.fields(body, (0, len(body)))
        where = fields.pop(self._wire.messages_field, None)
        options = self._options(body, fields)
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
        return _Scan(body, fields, options, places, entries)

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

    def _request(self, scan: _Scan, overlap: Overlap) -> Request:
        body, places, entries = scan.body, scan.places, scan.entries
        system, prompt = scan.fields.get(self._wire.system_field or ""), []
        if system and not body.startswith(b"null", system[0]):
            prompt = self._entries_at(body, [system], SYSTEM_FIELD)
            places, entries = [system, *places], prompt + entries
        shared = len(prompt) + len(overlap.entries) if overlap.entries and prompt == overlap.prompt else 0
        tools_start, tools_end = scan.fields.get("tools", (0, 0))
        decoded, self._decoded = self._decoded, {}
        return Request(
            wire=self._wire,
            habits=self._habits,
            body=body,
            spans=places,
            entries=entries,
            outline=overlap.outline.continued(shared, entries),
            system_is_field=bool(prompt),
            options=Options.of(scan.options),
            tools_digest=xxh3_64_digest(body[tools_start:tools_end]),
            decoded=decoded,
            serial=next(_serials),
            follows=overlap.serial,
            shared=shared,
            system_length=next(
                (n for n, entry in enumerate(entries) if entry.role != "system"), len(entries)
            ),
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
