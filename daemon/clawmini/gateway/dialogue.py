"""What was really said in a request: not the system prompt, client context, made-up turns or a prefill."""

from bisect import bisect_right
from collections.abc import Callable
from typing import TypeVar

from xxhash import xxh3_64, xxh3_64_digest

from clawmini.wire.entry import DIGEST_BYTES, Entry
from clawmini.wire.request import Request

T = TypeVar("T")


class Dialogue:
    """A *place* counts messages of the dialogue, and an *index* those of the whole request."""

    def __init__(self, request: Request, is_stored: Callable[[bytes], bool]) -> None:
        """`is_stored` takes a chain. A last reply that we stored is no prefill, but one to go on with."""
        everything, end = request.entries, len(request.entries) - 1
        self.request = request
        self.is_side = "side" in (everything[0].habit, everything[end].habit)
        self.prompt = everything[0].fingerprint if request.system_length else None
        self.prefill = ""
        self.background: list[int] = []
        for index in request.outline.background:
            self.background.append(index)
            if (
                everything[index].habit == "made_up"
                and index < end
                and everything[index + 1].role == "assistant"
            ):
                self.background.append(index + 1)
        self._select()
        is_open = everything[end].role == "assistant" and not everything[end].calls_tools
        if is_open and end not in self.background and not is_stored(self.chain()):
            self.prefill = request.message(end).text
            self.background.append(end)
            self._select()
        self._hasher, self._hashed = xxh3_64(), 0

    def _select(self) -> None:
        everything, outline = self.request.entries, self.request.outline
        self.entries: list[Entry] = []
        self.keys: list[bytes | None] = []
        self._links = bytearray()
        self._said_before: list[int] = []  # for each background message, how many of the dialogue's
        start = 0
        for end in (*self.background, len(everything)):
            self.entries += everything[start:end]
            self.keys += outline.keys[start:end]
            self._links += outline.links[start * DIGEST_BYTES : end * DIGEST_BYTES]
            self._said_before.append(len(self.entries))
            start = end + 1

    def index(self, place: int) -> int:
        return place + bisect_right(self._said_before, place)

    def text(self, place: int) -> str:
        return self.request.message(self.index(place)).text

    def chain(self, length: int | None = None, then: bytes = b"") -> bytes:
        """A digest of its first messages, or of all, and of one more link."""
        return xxh3_64_digest(self._links[: length and length * DIGEST_BYTES] + then)

    def next_chain(self, place: int) -> bytes:
        """`chain` up to and with a place, for places in rising order: each costs only what it adds."""
        end = (place + 1) * DIGEST_BYTES
        self._hasher.update(self._links[self._hashed : end])
        self._hashed = end
        return self._hasher.digest()

    def first_to_arrive_now(self) -> int:
        """The place of the person's last message, or else of the tool results that it ends with."""
        place = len(self.entries)
        if place and self.entries[-1].role == "user":
            return place - 1
        while place and self.entries[place - 1].role == "tool":
            place -= 1
        return place

    def merged(self, said: list[T], background: list[T]) -> list[T]:
        """Something for each place and for each background message, in the request's order."""
        merged: list[T] = []
        start = 0
        for end, item in zip(self._said_before, background, strict=False):
            merged += said[start:end]
            merged.append(item)
            start = end
        return merged + said[start:]
