"""What the model saw in a past call, made again from the rows that the call held."""

from typing import NamedTuple

from clawmini.errors import ClawminiError
from clawmini.history import calls, layouts, messages
from clawmini.history.database import Connection
from clawmini.providers.stamping import style_at_each
from clawmini.stamps.style import style_named
from clawmini.wire.entry import Habits, last_text, own_part, without_date_line
from clawmini.wire.message import Message, Part


class Seen(NamedTuple):
    role: str
    pieces: list[tuple[str, str]]  # "stamp" or "text", and its text


def replay(db: Connection, call_id: int, habits: Habits) -> list[Seen]:
    """Each message is shown as it first came, which is how it was stored."""
    call = calls.with_id(db, call_id)
    if call is None:
        raise ClawminiError("there is no such call", 404)
    records = messages.with_text(db, layouts.load(db, call_id).ids)
    said = [messages.message_of(record) for record in records]
    rows = [messages.row_of(record) for record in records]
    # The daemon's own chats leave out thinking that another style signed, so no older style holds there.
    signed = [index for index, message in enumerate(said) if any(habits) and message.signatures]
    seen = []
    for message, row, style in zip(said, rows, style_at_each(signed, rows, call["style"]), strict=True):
        stamp = style_named(style).stamp(row.shown) if row.shown else ("", "")
        seen.append(Seen(message.role, _pieces(message, stamp, habits, undated=call["undated"])))
    return seen


def _pieces(
    message: Message, stamp: tuple[str, str], habits: Habits, *, undated: bool
) -> list[tuple[str, str]]:
    stamped = last_text(own_part(message, habits))
    blocks = []
    for part in message.parts:
        text = _spell(part)
        if undated and message.role == "system" and any(habits):
            text = without_date_line(text)
        before, after = stamp if stamped and part.kind == "text" and part.path == stamped.path else ("", "")
        blocks.append([("stamp", before), ("text", text), ("stamp", after)])
    if stamped is None:
        blocks.append([("stamp", "".join(stamp).strip())])
    shown = filter(None, ([piece for piece in block if piece[1]] for block in blocks))
    return [piece for block in shown for piece in (("text", "\n\n"), *block)][1:]


def _spell(part: Part) -> str:
    if part.kind == "call":
        return f"{part.name}({part.text})"
    return part.text if part.kind in ("text", "result") else f"[{part.name or part.kind}]"
