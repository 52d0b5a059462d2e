"""A request as its bytes, and where its messages lie in them."""

from msgspec import Struct

from clawmini.wire import spans
from clawmini.wire.entry import Entry, Habits, Spot, own_part
from clawmini.wire.format import Format
from clawmini.wire.message import Json, Message, string, table
from clawmini.wire.outline import Outline
from clawmini.wire.spans import Span

SYSTEM_FIELD = b'{"role":"system","content":%b}'


class Options(Struct):
    """A request's few small fields that matter to us."""

    NAMES = ("model", "stream", "previous_response_id", "conversation")

    model: str
    streams: bool
    previous_response: str
    conversation: str

    @classmethod
    def of(cls, fields: Json) -> "Options":
        model, stream, previous, conversation = map(fields.get, cls.NAMES)
        conversation = table(conversation).get("id") or conversation
        return cls(string(model), bool(stream), string(previous), string(conversation))


class Request(Struct):
    wire: Format
    habits: Habits
    body: bytes
    spans: list[Span]
    entries: list[Entry]  # one for each span; the system prompt counts as a message in every format
    outline: Outline
    system_is_field: bool
    options: Options
    tools_digest: bytes
    decoded: dict[bytes, Message]  # by fingerprint, those that reading it has decoded already
    serial: int
    follows: int  # the serial of the earlier request that it continues
    shared: int  # the index of the message up to which the two have the same bytes
    system_length: int  # messages at the start that are the system prompt, or context that goes with it

    def items(self, index: int) -> bytes:
        start, end = self.spans[index]
        json = self.body[start:end]
        return SYSTEM_FIELD % json if index == 0 and self.system_is_field else json

    def message(self, index: int) -> Message:
        """Without what the client added to it."""
        decoded = self.decoded.get(self.entries[index].fingerprint)
        return decoded or own_part(self.wire.parse(self.items(index)), self.habits)

    def find_spot(self, index: int) -> Spot:
        entry = self.entries[index]
        start, end = spans.locate(
            self.items(index), ("content",) if entry.text_path is None else entry.text_path
        )
        if entry.text_path is None:
            entry.spot = Spot(end - 1, end - 1, in_new_block=True)
        else:
            entry.spot = Spot(start + 1, end - 1, in_new_block=False)
        return entry.spot
