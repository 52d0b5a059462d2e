"""A request as its bytes, and where its messages lie in them."""

from dataclasses import dataclass
from functools import cached_property

from clawmini.wire import spans
from clawmini.wire.entry import Entry, Habits, Spot, own_part
from clawmini.wire.format import Format
from clawmini.wire.message import Json, Message, string, table
from clawmini.wire.spans import Span

SYSTEM_FIELD = b'{"role":"system","content":%b}'


@dataclass
class Request:
    wire: Format
    habits: Habits
    body: bytes
    spans: list[Span]
    entries: list[Entry]  # one for each span; the system prompt counts as a message in every format
    system_is_field: bool
    options: Json  # its few small fields that matter to us
    tools_digest: bytes
    decoded: dict[bytes, Message]  # by fingerprint, those that reading it has decoded already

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

    @cached_property
    def system_length(self) -> int:
        """How many messages at the start are the system prompt, or context that goes with it."""
        others = (index for index, entry in enumerate(self.entries) if entry.role != "system")
        return next(others, len(self.entries))

    @cached_property
    def fingerprints(self) -> bytes:
        return b"".join([entry.fingerprint for entry in self.entries])

    def items(self, index: int) -> bytes:
        start, end = self.spans[index]
        return (
            SYSTEM_FIELD % self.body[start:end]
            if index == 0 and self.system_is_field
            else self.body[start:end]
        )

    def message(self, index: int) -> Message:
        """Without what the client added to it."""
        decoded = self.decoded.get(self.entries[index].fingerprint)
        return decoded or own_part(self.wire.parse(self.items(index)), self.habits)

    def find_spot(self, index: int) -> Spot:
        entry = self.entries[index]
        start, end = spans.locate(
            self.items(index), ("content",) if entry.text_path is None else entry.text_path
        )
        inside = (end - 1, end - 1) if entry.text_path is None else (start + 1, end - 1)
        entry.spot = Spot(*inside, in_new_block=entry.text_path is None)
        return entry.spot
