"""What was really said in a request: not the system prompt, client context, made-up turns or a prefill."""

from collections.abc import Callable
from typing import TypeVar

from xxhash import xxh3_64, xxh3_64_digest

from clawmini.wire.entry import DIGEST_BYTES
from clawmini.wire.request import Request

T = TypeVar("T")


class Dialogue:
    """A *place* counts messages of the dialogue, and an *index* those of the whole request."""

    def __init__(self, request: Request, is_stored: Callable[[bytes], bool]) -> None:
        """`is_stored` takes a chain. A last reply that we stored is no prefill, but one to go on with."""
        everything = request.entries
        self.request = request
        self.is_side = "side" in (everything[0].habit, everything[-1].habit)
        self.prompt = everything[0].fingerprint if request.system_length else None
        self.prefill = ""
        self.background = [index for index, entry in enumerate(everything) if entry.role == "system"]
        after_made_up = [index + 1 for index in self.background if everything[index].habit == "made_up"]
        self.background += [
            i for i in after_made_up if i < len(everything) and everything[i].role == "assistant"
        ]
        self._select()
        last, at_end = everything[-1], self.indexes[-1:] == [len(everything) - 1]
        if at_end and last.role == "assistant" and not last.calls_tools and not is_stored(self.chain()):
            self.prefill = self.text(-1)
            self.background.append(self.indexes[-1])
            self._select()
        self._hasher, self._hashed = xxh3_64(), 0

    def _select(self) -> None:
        self.background.sort()
        self.indexes: list[int] = []
        self.entries = self.request.entries[:0]
        starts, ends = (
            [0, *(index + 1 for index in self.background)],
            [*self.background, len(self.request.entries)],
        )
        for start, end in zip(starts, ends, strict=True):
            self.indexes += range(start, end)
            self.entries += self.request.entries[start:end]
        self.keys: list[bytes | None] = [entry.key for entry in self.entries]
        self._links = b"".join([entry.link for entry in self.entries])

    def text(self, place: int) -> str:
        return self.request.message(self.indexes[place]).text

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
        for count, (index, item) in enumerate(zip(self.background, background, strict=True)):
            merged += said[len(merged) - count : index - count]
            merged.append(item)
        return merged + said[len(merged) - len(background) :]
