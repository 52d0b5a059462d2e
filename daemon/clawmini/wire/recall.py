"""Finds the recent request that a new one continues."""

from msgspec import Struct, field
from msgspec.structs import replace

from clawmini.recent import Recent
from clawmini.wire.entry import Entry
from clawmini.wire.outline import Outline
from clawmini.wire.request import Request
from clawmini.wire.spans import Span

RECENT_BYTES = 6 * 2**20
_RECENT_REQUESTS = 48


def weight_of(request: Request) -> int:
    """Its share of RECENT_BYTES. No request is light, so a new one is compared with only so many."""
    return max(len(request.body), RECENT_BYTES // _RECENT_REQUESTS)


class Overlap(Struct):
    """What a request shares with an earlier one: the same bytes, from the start through some messages."""

    serial: int = 0  # the earlier one's, as are the next two
    outline: Outline = field(default_factory=Outline)
    prompt: list[Entry] = []  # its system prompt, if that has a field of its own
    spans: list[Span] = []  # of the shared messages
    entries: list[Entry] = []
    extent: Span = (0, 0)  # the bytes that they take, up to the next message


NO_OVERLAP = Overlap()


class Recall:
    def __init__(self) -> None:
        self._recent: Recent[int, tuple[memoryview, Request]] = Recent(RECENT_BYTES)

    def keep(self, request: Request) -> None:
        middle = request.spans[(len(request.spans) + request.system_is_field) // 2]
        first_half = memoryview(request.body)[: middle[1]]
        self._recent.keep(request.serial, (first_half, replace(request, decoded={})), weight_of(request))

    def take(self, body: bytes) -> Overlap:
        for first_half, earlier in reversed(self._recent.values()):
            if body.startswith(first_half):
                self._recent.take(earlier.serial)
                return _overlap(earlier, body)
        return NO_OVERLAP


def _overlap(earlier: Request, body: bytes) -> Overlap:
    spans, first, view, back = earlier.spans, int(earlier.system_is_field), memoryview(earlier.body), 1
    while back < len(spans) - first and not body.startswith(view[: spans[-back][1]]):
        back *= 2
    # The last one that they share is left to be read again, since a reply's items can go on after it.
    end = max(first, len(spans) - back)
    return Overlap(
        earlier.serial,
        earlier.outline,
        earlier.entries[:first],
        spans[first:end],
        earlier.entries[first:end],
        (spans[first][0], spans[end][0]),
    )
