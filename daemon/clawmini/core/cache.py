"""Remembers the start of recent requests, since a client sends its whole history each time."""

from bisect import bisect_left
from collections import deque
from typing import NamedTuple

from msgspec import Struct
from xxhash import xxh3_128_digest

from clawmini.clients.profile import ClientProfile
from clawmini.core.entry import Entry
from clawmini.formats.base import Format
from clawmini.formats.spans import Edit, Span
from clawmini.history.messages import Row

_MOST_PREFIXES = 64
_MOST_MESSAGES = 50_000  # in all prefixes together
_MOST_ENTRIES = 10_000
_UNSETTLED = 4  # messages at a request's end that clients still change, as cache markers move on
_PROBE_BYTES = 64


class Splice(Struct):
    """The edits that stamped a request's listed messages, and what they were made from."""

    rows: list[Row] = []
    styles: list[str] = []
    undated: bool = False
    edits: list[Edit] = []
    # Only of our own requests, where nearly every other message has a stamp:
    stamped: bytes = b""
    growth: int = 0  # bytes that the edits added


class Columns(Struct, frozen=True):
    """What the core needs of all of a request's listed entries at once, so that it need not visit each."""

    digests: list[int] = []
    fingerprints: bytes = b""
    links: bytes = b""
    signed: list[int] = []  # indexes

    def plus(self, entries: list[Entry]) -> "Columns":
        return Columns(
            self.digests + [entry.digest for entry in entries],
            self.fingerprints + b"".join([entry.fingerprint for entry in entries]),
            self.links + b"".join([entry.link for entry in entries]),
            self.signed + [at for at, entry in enumerate(entries, len(self.digests)) if entry.signed],
        )

    def less(self, last: list[Entry]) -> "Columns":
        count, links = len(self.digests) - len(last), len(self.links) - sum(len(entry.link) for entry in last)
        signed = self.signed[: bisect_left(self.signed, count)]
        return Columns(self.digests[:count], self.fingerprints[: count * 8], self.links[:links], signed)


class Prefix(NamedTuple):
    """The start of a request, through some of its messages. It is known by its length and its digest."""

    wire: Format | None = None
    profile: ClientProfile | None = None
    spans: list[Span] = []
    entries: list[Entry] = []
    extent: Span = (0, 0)  # the bytes that the messages take, up to the next one
    probe: bytes = b""  # the last of those bytes, which rule most other requests out at once
    digest: bytes = b""
    splice: Splice = Splice()
    columns: Columns = Columns()


class PrefixCache:
    """Spares the work for what was seen before: scanning, decoding, and finding where stamps go.

    All that it holds follows from a request's bytes alone, so turning it off changes no result.
    """

    def __init__(self, *, enabled: bool = True, most: int = _MOST_PREFIXES) -> None:
        self.enabled, self._most = enabled, most
        self._prefixes: deque[Prefix] = deque()
        self._messages = 0
        self._entries: dict[tuple[Format, ClientProfile], dict[int, Entry]] = {}

    def entries(self, wire: Format, profile: ClientProfile, needed: int) -> dict[int, Entry]:
        """Returns the entries read so far, by the digest of their JSON, for the caller to add to."""
        known = self._entries.setdefault((wire, profile), {})
        if not self.enabled or len(known) > _MOST_ENTRIES + 2 * needed:
            known.clear()
        return known

    def take(self, wire: Format, body: bytes) -> Prefix:
        """Returns the remembered start of a request, or an empty one."""
        for at, prefix in enumerate(self._prefixes):
            may_fit = body.endswith(prefix.probe, 0, end := prefix.extent[1]) and prefix.wire is wire
            if may_fit and xxh3_128_digest(memoryview(body)[:end]) == prefix.digest:
                del self._prefixes[at]
                self._messages -= len(prefix.spans)
                return prefix
        return Prefix()

    def keep(
        self,
        wire: Format,
        profile: ClientProfile,
        body: bytes,
        spans: list[Span],
        entries: list[Entry],
        columns: Columns,
    ) -> Splice:
        """Remembers the start of a request. The caller fills in the splice that is returned."""
        count, splice = len(spans) - _UNSETTLED, Splice()
        while count > 0 and entries[count - 1].role not in ("user", "tool"):  # a reply's items can go on
            count -= 1
        if count <= 0 or not self.enabled:
            return splice
        start, end = spans[0][0], spans[count][0]
        probe, digest = body[max(0, end - _PROBE_BYTES) : end], xxh3_128_digest(memoryview(body)[:end])
        self._prefixes.appendleft(
            Prefix(
                wire,
                profile,
                spans[:count],
                entries[:count],
                (start, end),
                probe,
                digest,
                splice,
                columns.less(entries[count:]),
            )
        )
        self._messages += count
        while len(self._prefixes) > self._most or self._messages > max(count, _MOST_MESSAGES):
            self._messages -= len(self._prefixes.pop().spans)
        return splice
