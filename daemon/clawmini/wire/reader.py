"""Reads requests. A client sends its whole history each time, and no part of it is read twice.

The start that a request shares with a recent one is cut out before it is scanned. Of the rest, a message
is decoded only if its bytes are new.
"""

from collections import deque
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from clawmini.errors import ClawminiError
from clawmini.wire import spans
from clawmini.wire.entry import Entry, Habits, entry_of, own_part
from clawmini.wire.format import Format
from clawmini.wire.message import Json, Message
from clawmini.wire.request import SYSTEM_FIELD, Request
from clawmini.wire.spans import Span, UnknownShapeError

_RECENT_REQUESTS = 16
_RECENT_BYTES = 6 * 2**20
_ENTRIES = 10_000
_OPTIONS = ("model", "stream", "previous_response_id", "conversation")


class _Scan(NamedTuple):
    body: bytes
    places: list[Span]
    entries: list[Entry]


class Reader:
    def __init__(self, wire: Format, habits: Habits) -> None:
        self._wire = wire
        self._habits = habits
        self._recent: deque[_Scan] = deque(maxlen=_RECENT_REQUESTS)
        self._entries: dict[int, Entry] = {}
        self._shallow: set[bytes] = set()
        self._decoded: dict[bytes, Message] = {}  # in the request that is being read

    def read(self, body: bytes) -> Request:
        self._decoded = {}
        known, (start, end) = self._recall(body)
        try:
            fields, rest = self._scan(body[:start] + body[end:] if end else body)
        except UnicodeDecodeError:
            raise ClawminiError("the request is not in UTF-8") from None
        except ValueError:
            raise UnknownShapeError from None

        def in_body(span: Span) -> Span:
            return span if span[0] < start else (span[0] + end - start, span[1] + end - start)

        scan = _Scan(body, known.places + list(map(in_body, rest.places)), known.entries + rest.entries)
        spans.check_count(len(scan.places))
        self._recent.appendleft(scan)
        while sum([len(recent.body) for recent in self._recent]) > _RECENT_BYTES:
            self._recent.remove(max(self._recent, key=lambda recent: len(recent.body)))
        fields = {name: in_body(span) for name, span in fields.items()}
        options = {name: spans.loads(body[slice(*fields[name])]) for name in _OPTIONS if name in fields}
        return self._request(scan, fields, options)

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
        scan = _Scan(body, places, self._entries_at(body, places))
        return self._request(scan, spans.fields(head, (0, len(head))), options)

    def _recall(self, body: bytes) -> tuple[_Scan, Span]:
        """The messages that a recent request has at the same places, and the bytes that they take."""
        for at, (earlier, places, entries) in enumerate(self._recent):
            view, back = memoryview(earlier), 1
            if not body.startswith(view[: places[len(places) // 2][1]]):
                continue
            while back < len(places) and not body.startswith(view[: places[-back][1]]):
                back *= 2
            del self._recent[at]
            # The last one that they share is read again, since a reply's items can go on after it.
            kept = max(0, len(places) - back)
            return _Scan(earlier, places[:kept], entries[:kept]), (places[0][0], places[kept][0])
        return _Scan(b"", [], []), (0, 0)

    def _scan(self, body: bytes) -> tuple[dict[str, Span], _Scan]:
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
        entries = self._entries_at(body, places)
        if wire.spreads_replies:
            places = _join_replies(places, entries)
            entries = self._entries_at(body, places)
        return fields, _Scan(body, places, entries)

    def _request(self, scan: _Scan, fields: dict[str, Span], options: Json) -> Request:
        body, places, entries = scan
        system = fields.get(self._wire.system_field or "")
        has_system = system is not None and not body.startswith(b"null", system[0])
        if system and has_system:
            places, entries = [system, *places], [*self._entries_at(body, [system], SYSTEM_FIELD), *entries]
        tools = xxh3_64_digest(body[slice(*fields.get("tools", (0, 0)))])
        decoded, self._decoded = self._decoded, {}
        return Request(self._wire, self._habits, body, places, entries, has_system, options, tools, decoded)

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

    def _check_field(self, json: bytes) -> None:
        """Tool definitions are long, and the same in each request."""
        name = xxh3_64_digest(json)
        if name not in self._shallow:
            spans.check_depth(json, above=1)
            json.decode()
            if len(self._shallow) > 1000:
                self._shallow.clear()
            self._shallow.add(name)


def _join_replies(places: list[Span], entries: list[Entry]) -> list[Span]:
    joined: list[Span] = []
    pairs = zip(places, entries, strict=True)
    for is_reply, group in groupby(pairs, lambda pair: pair[1].role == "assistant"):
        run = [place for place, _ in group]
        joined += [(run[0][0], run[-1][1])] if is_reply else run
    return joined
