"""What clawmini needs to know of one message in a request. It holds no text, so it is cheap to remember."""

import re
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from clawmini.stamps.rules import strip_stamp
from clawmini.wire.message import Message, Part, Path
from clawmini.wire.spans import Span, dumps, loads

DIGEST_BYTES = 8

# These read JSON as it is written, and Go's encoder escapes < > and some escape the apostrophe.
_ENV_OPENS = re.compile(rb"(?:<|\\u003[cC])env(?:>|\\u003[eE])")
_ENV_CLOSES = re.compile(rb"(?:<|\\u003[cC])\\?/env(?:>|\\u003[eE])")
_DATE_LINE = re.compile(rb"""(?<!\\)\\n[ ]*+Today(?:'|\\u0027)s date:(?:[^\\"]|\\[^n]){0,200}+(?=\\n)""")


class Habits(NamedTuple):
    """How text opens that a client wrote, and not the person."""

    tags: tuple[str, ...] = ()  # around a whole block of a user message
    context: tuple[str, ...] = ()  # a block of a user message
    made_up: tuple[str, ...] = ()  # a user message that the client answers itself
    glued: tuple[str, ...] = ()  # the rest of the person's own text, after a blank line
    side: tuple[str, ...] = ()  # the system prompt or last message of a request for a title or summary
    doubtful: tuple[str, ...] = ()  # context, unless the person was seen to type it


class Spot(Struct, frozen=True, gc=False):
    """Where a stamp goes, as offsets in the message's JSON."""

    before: int
    after: int
    in_new_block: bool


class Entry(Struct, gc=False):
    role: str  # system also for a message that is all client context
    key: bytes  # of what every client keeps of it
    link: bytes  # the key, with its signature mixed in if it has one
    fingerprint: bytes  # of all that the model reads
    size: int  # characters of text
    signed: bool
    calls_tools: bool
    identified: bool  # the client gave it an id that nothing else has
    refers_to: str  # the id of a reply that it only names
    habit: str | None  # made_up, side or doubtful
    date_line: Span | None
    text_path: Path | None  # of the last text that the person wrote
    spot: Spot | None = None  # found when it is first stamped


def digest(*pieces: str) -> bytes:
    return xxh3_64_digest("\0".join(pieces).encode(errors="surrogatepass"))


def own_part(message: Message, habits: Habits) -> Message:
    """A user message without what the client added to it."""
    if message.role != "user":
        return message
    kept = [part for part in message.parts if part.kind != "text" or not _is_added(part.text, habits)]
    if len(kept) < len(message.parts) and not any(p.kind == "text" and p.text.strip() for p in kept):
        return message.with_role("tool" if message.results else "system")
    kept = [_unglued(part, habits) for part in kept]
    return message if kept == message.parts else message.with_parts(kept)


def _is_added(text: str, habits: Habits) -> bool:
    opening = text[:300].lstrip()
    if opening.startswith("<") and (tag := opening[1:].partition(">")[0]) in habits.tags:
        return text[-300:].rstrip().endswith(f"</{tag}>")
    return opening.startswith(habits.context + habits.made_up + habits.side)


def _unglued(part: Part, habits: Habits) -> Part:
    if part.kind == "text" and "\n\n" in part.text:
        for opening in habits.glued:
            if (at := part.text.rfind(f"\n\n{opening}")) > 0:
                return replace(part, text=part.text[:at].removesuffix("\n"))
    return part


def key_of(message: Message) -> bytes:
    """Clients strip replies, drop their reasoning and write tool arguments anew, so none of that counts."""
    text = message.text.strip()
    if message.role == "assistant":
        text = text.partition("</think>")[2].strip() if text.startswith("<think>") else text
        return digest("assistant", strip_stamp(text, "default"), *[c.id + c.name for c in message.calls])
    if message.role == "tool":
        return digest("tool", text, *[result.id for result in message.results])
    return digest("user", text, _lasting_id(message), *map(_content_of, message.attachments))


def link_of(message: Message, key: bytes) -> bytes:
    signatures = message.thinking and message.signatures
    return xxh3_64_digest(key + digest(*signatures)) if signatures else key


def _content_of(part: Part) -> str:
    if part.kind != "attachment" or not part.source:
        return part.text + part.id
    block = {name: value for name, value in part.source.items() if name != "cache_control"}
    return xxh3_64_digest(dumps(block, sort=True)).hex()


def _lasting_id(message: Message) -> str:
    """A short one may be a counter."""
    return message.id if len(message.id) >= 16 and message.role == "user" else ""


def last_text(message: Message) -> Part | None:
    """The part that gets the stamp. A long document in front of a question stays cacheable."""
    for part in reversed(message.texts):
        if part.text and not part.text.isspace():
            return part
    return None


def entry_of(whole: Message, own: Message, json: bytes, habits: Habits) -> Entry:
    """`own` is the message less what the client added, and `json` is how it came."""
    fingerprint = digest("whole", whole.role, *map(_content_of, whole.parts))
    key = fingerprint if own.role == "system" else key_of(own)
    link, stamped = link_of(own, key), last_text(own) if own.role == "user" else None
    is_a_clients_prompt = whole.role == "system" and any(habits)
    return Entry(
        role=own.role,
        key=key,
        link=link,
        fingerprint=fingerprint,
        size=len(own.text),
        signed=link != key,
        calls_tools=own.role == "assistant" and bool(own.calls),
        identified=bool(_lasting_id(own)),
        refers_to=own.id if own.id and any(part.name == "item_reference" for part in own.parts) else "",
        habit=_habit_of(whole, habits) if whole.role in ("user", "system") else None,
        date_line=_date_line(json) if is_a_clients_prompt else None,
        text_path=stamped.path if stamped else None,
    )


def _habit_of(message: Message, habits: Habits) -> str | None:
    opening = message.text[:300].lstrip()
    for name, openings in (("side", habits.side), ("made_up", habits.made_up), ("doubtful", habits.doubtful)):
        if opening.startswith(openings):
            return name
    return None


def without_date_line(text: str) -> str:
    json = dumps(text)
    start, end = _date_line(json) or (0, 0)
    return str(loads(json[:start] + json[end:]))


def _date_line(json: bytes) -> Span | None:
    at = 0
    while (opens := _ENV_OPENS.search(json, at)) and (closes := _ENV_CLOSES.search(json, opens.end())):
        if line := _DATE_LINE.search(json, opens.end(), closes.start()):
            return line.span()
        at = closes.end()
    return None
