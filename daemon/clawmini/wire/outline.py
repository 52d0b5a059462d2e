"""A request's entries, column by column. A longer request starts from the columns of a shorter one."""

from bisect import bisect_left
from collections.abc import Callable

from msgspec import Struct

from clawmini.wire.entry import DIGEST_BYTES, Entry


class Outline(Struct):
    keys: list[bytes | None] = []
    links: bytearray = bytearray()
    fingerprints: bytearray = bytearray()
    # The indexes of the messages that are so.
    background: list[int] = []
    signed: list[int] = []
    references: list[int] = []

    def continued(self, shared: int, entries: list[Entry]) -> "Outline":
        """The outline of `entries`, whose first `shared` are this one's too."""
        end = shared * DIGEST_BYTES
        new = Outline(
            self.keys[:shared],
            self.links[:end],
            self.fingerprints[:end],
            self.background[: bisect_left(self.background, shared)],
            self.signed[: bisect_left(self.signed, shared)],
            self.references[: bisect_left(self.references, shared)],
        )
        for index, entry in enumerate(entries[shared:], shared):
            new.keys.append(entry.key)
            new.links += entry.link
            new.fingerprints += entry.fingerprint
            if entry.role == "system":
                new.background.append(index)
            if entry.signed:
                new.signed.append(index)
            if entry.refers_to:
                new.references.append(index)
        return new

    def resolve(self, key_at: Callable[[int], bytes | None]) -> None:
        """A client can send only the id of a reply. That stands for the reply, once its key is found."""
        unknown = []
        for index in self.references:
            if key := key_at(index):
                self.keys[index] = key
                self.links[index * DIGEST_BYTES : (index + 1) * DIGEST_BYTES] = key
            else:
                unknown.append(index)
        self.references = unknown
