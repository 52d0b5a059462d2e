"""Shows what the model saw in a past call: its tools, system prompt and messages, as they were sent."""

from typing import NamedTuple

from clawmini.clients import UNKNOWN
from clawmini.core import stamping
from clawmini.core.entry import read_entry
from clawmini.errors import ClawminiError
from clawmini.formats import FORMATS, spans
from clawmini.formats.message import Message
from clawmini.history import calls, chats, threads
from clawmini.history.database import Connection
from clawmini.stamps.style import OFF


class Sent(NamedTuple):
    kind: str  # "tools" for the request's tools
    json: bytes  # the message's items, byte for byte
    message: Message
    stamps: list[str]  # the text that clawmini added


class Replay(NamedTuple):
    messages: list[Sent]
    is_exact: bool  # format 1 kept no tools, and each message only as it first came
    missing: int  # messages that were deleted by hand, or are in a backlog that was not stored


def replay(db: Connection, call_id: int) -> Replay:
    call = calls.with_id(db, call_id)
    if call is None:
        raise ClawminiError("there is no such call", 404)
    (held, missing), undated = threads.as_sent(db, call_id, call["api"]), bool(call["undated"])
    rows, wires = [row for row, _, _ in held], [FORMATS[api or call["api"]] for _, api, _ in held]
    entries = []
    for wire, (row, _, json) in zip(wires, held, strict=True):
        message = wire.parse(json)
        entries.append(read_entry(message, message, json, row.digest, UNKNOWN))
    signed = [index for index, entry in enumerate(entries) if entry.signed]
    if not call["is_exact"] and chats.is_own(db, call["chat_id"]):
        signed = []  # such a call left out the thinking that another style had signed
    styles = stamping.style_at_each(signed, rows, call["style"])

    sent = []
    for wire, entry, style, (row, _, json) in zip(wires, entries, styles, held, strict=True):
        json = spans.edited(json, stamping.edits_of(wire, json, entry, row, style, undated=undated))
        words = [stamping.words_of(stamp, style, undated) for stamp in row.stamps if style != OFF]
        sent.append(Sent(row.kind, json, wire.parse(json), [text for pair in words for text in pair if text]))
    return Replay(sent, bool(call["is_exact"]), missing)
