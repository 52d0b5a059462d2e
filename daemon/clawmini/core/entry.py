"""Reads one message of a request into an entry, which holds no text and so is cheap to remember."""

import re
from itertools import pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from clawmini.clients.profile import ClientProfile
from clawmini.formats import spans
from clawmini.formats.message import Message, Part, Path, digest
from clawmini.formats.spans import Edit, Span
from clawmini.history.messages import RESULT
from clawmini.stamps.rules import without_default_stamp

_OPENING = 300  # characters of a block that are compared with a profile
_WEEKDAY = re.compile(r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)")

Mark = Literal["side", "classifier", "aside", "synthetic", "ambiguous", "tools"]


class Entry(Struct, gc=False):
    role: str  # system for all background, so also for a user message that is all context
    digest: int  # of its JSON
    fingerprint: bytes  # of all that the model reads
    key: bytes  # of what every client keeps of it
    link: bytes = b""  # its part in a chain: the key with any signature, or nothing for background
    evidence: str | None = None
    size: int = 0  # characters of text
    signed: bool = False
    calls_tools: bool = False
    summarises: bool = False
    identified: bool = False  # the client gave it an id that nothing else has
    mark: Mark | None = None
    project: str | None = None
    date_line: Span | None = None
    names_weekday: bool = False  # in its date line
    blocks: tuple[tuple[str, Path], ...] = ()  # the digest and place of each text in a user message
    typed: tuple[str, ...] = ()  # the digests of those that the person wrote; RESULT for one in a result
    result: Path = ()  # the place of its last tool result
    spliced: tuple[object, list[Edit]] = (None, [])  # its latest edits, with what they were made from

    def as_background(self) -> "Entry":
        return replace(self, role="system", key=self.fingerprint, link=b"", evidence=None)

    @property
    def is_plain(self) -> bool:
        """Whether it is stored as one row, just as it is, when it comes as history."""
        is_special = self.mark or self.date_line or self.summarises or (self.result and self.role == "user")
        return self.role != "system" and not is_special

    def has_block(self, block: str) -> bool:
        return any(block == own for own, _ in self.blocks)


def read_entry(whole: Message, own: Message, json: bytes, json_digest: int, profile: ClientProfile) -> Entry:
    """Sums a message up. `own` is `whole` without what the client added to it."""
    if own is whole and own.is_one_text and own.role != "system" and not own.id:
        return _read_text(own, json_digest, profile)
    entry = Entry(own.role, json_digest, b"", b"", size=len(own.text))
    parts = whole.parts
    if own is not whole or own.role == "system":
        parts = _read_context(entry, whole, own, json, profile)
    entry.key = entry.fingerprint = digest("whole", whole.role, *map(_content_of, parts))
    if own.role != "system":
        entry.key, entry.link = key_and_link(own)
    if whole.role == "assistant":
        entry.signed, entry.calls_tools = entry.link != entry.key, bool(own.calls)
        entry.summarises, entry.evidence = bool(own.summaries), own.evidence if own.is_unmistakable else None
        return entry
    if whole.results:
        entry.result, entry.evidence = whole.results[-1].path, own.evidence
    if whole.role == "user":
        entry.blocks = tuple([(part.digest, part.path) for part in whole.texts if part.text.strip()])
    if own.role == "user":
        paths = {part.path for part in own.texts}
        entry.typed = tuple([RESULT for part in own.texts if not part.path]) if entry.result else ()
        entry.typed += tuple([block for block, path in entry.blocks if path in paths])
        entry.identified = bool(_lasting_id(own))
    if profile.side or profile.synthetic or profile.ambiguous:
        entry.mark = _mark_of(whole, profile)
    return entry


def _read_text(message: Message, json_digest: int, profile: ClientProfile) -> Entry:
    """Does the same for a question or reply that is one text, as most are, in half the time."""
    role, text, (key, link) = message.role, message.text, key_and_link(message)
    entry = Entry(role, json_digest, digest("whole", role, text), key, link, None, len(text))
    if role == "user":
        if part := message.last_text:
            entry.typed = (block := part.digest,)
            entry.blocks = ((block, part.path),)
        if profile.side or profile.synthetic or profile.ambiguous:
            entry.mark = _mark_of(message, profile)
    return entry


def key_and_link(message: Message) -> tuple[bytes, bytes]:
    """Digests what survives a client. Clients strip replies, drop reasoning and write arguments anew."""
    text = message.text.strip()
    if message.role == "assistant":
        text = text.partition("</think>")[2].strip() if text.startswith("<think>") else text
        named = (*message.calls, *message.summaries)
        ids = [part.id + part.name for part in named] if named else ()
        key = digest("assistant", without_default_stamp(text), *ids)
        signatures = message.thinking and message.signatures
        return key, xxh3_64_digest(key + digest(*signatures)) if signatures else key
    if message.role == "tool":
        key = digest("tool", text, *[result.id for result in message.results])
    else:
        key = digest("user", text, _lasting_id(message), *map(_content_of, message.attachments))
    return key, key


def own_part(message: Message, profile: ClientProfile) -> Message:
    """Returns a user message without what the client added to it. If nothing else is left, it is context."""
    if message.role != "user" and not message.results:
        return message
    if not profile.name and len(message.texts) == 1 and not _is_context(message.text, profile):
        return message
    found = [
        text
        for pattern in profile.in_results
        for one in message.results
        for text in pattern.findall(one.text)
    ]
    if message.role != "user" and not found:
        return message
    if question := _aside_in(message, profile):
        return message.with_parts([question, *message.attachments])
    kept = _without_context(message.parts, profile)
    is_context = len(kept) < len(message.parts) and not any(p.kind == "text" and p.text.strip() for p in kept)
    if is_context and not found:
        return message.with_role("tool" if message.results else "system")
    kept = [_as_typed(part, profile) if part.kind == "text" else part for part in kept]
    kept[:0] = [Part("text", text) for text in found]
    return message if kept == message.parts else Message("user", kept, message.id)


def _aside_in(message: Message, profile: ClientProfile) -> Part | None:
    """Returns a typed side question. What lies before it comes again with the conversation's next message."""
    for opening, command in profile.asides:
        for notice, question in pairwise(message.texts):
            if notice.text.startswith(opening):
                return replace(question, text=command + question.text)
    return None


def _without_context(parts: list[Part], profile: ClientProfile) -> list[Part]:
    kept = []
    awaited: list[str] = []  # how the last block opens, of each insert that has begun
    for part in parts:
        opening = part.text[:_OPENING].lstrip()
        is_own = part.kind != "text" or not _is_context(part.text, profile)
        if is_own and part.kind == "text" and awaited:
            if opening.startswith(awaited[-1]):
                awaited.pop()
            continue
        kept += [part] if is_own else []
        awaited += [last for first, last in profile.inserts if opening.startswith(first)]
    return kept


def _is_context(text: str, profile: ClientProfile) -> bool:
    opening = text[:_OPENING].lstrip()
    if opening.startswith("<") and (tag := opening[1:].partition(">")[0]) in profile.tags:
        found = text[-_OPENING:].rstrip().endswith(f"</{tag}>")
    else:
        found = opening.startswith(profile.context + profile.synthetic + profile.side)
        found = found or opening.rstrip() in profile.notices
    return found and not any(wrapper.pattern.match(text) for wrapper in profile.wrappers)


def _as_typed(part: Part, profile: ClientProfile) -> Part:
    for wrapper in profile.wrappers:
        if found := wrapper.pattern.match(part.text):
            return replace(part, text=found.expand(wrapper.typed).strip())
    for opening in profile.appended:
        if (at := part.text.rfind(f"\n\n{opening}")) > 0:
            return replace(part, text=part.text[:at].removesuffix("\n"))
    return replace(part, text=part.text.removesuffix("\n")) if profile.queues else part


def _read_context(
    entry: Entry, whole: Message, own: Message, json: bytes, profile: ClientProfile
) -> list[Part]:
    """Notes the folder and date line in what a client wrote. Returns the parts that a fingerprint covers."""
    typed = {part.path for part in own.texts} if own.role == "user" else ()
    parts = []
    for part in whole.parts:
        if part.kind == "text" and part.path not in typed:
            if part.text.startswith(profile.volatile):
                continue
            if profile.project and (folder := profile.project.search(part.text)):
                entry.project = entry.project or folder[1].strip()
            if not entry.date_line and (line := _date_line_in(part.text, profile)):
                start = spans.advance(json, spans.locate(json, part.path)[0] + 1, line.start())
                entry.date_line = start, spans.advance(json, start, len(line[0]))
                entry.names_weekday = bool(_WEEKDAY.search(line[0]))
                if whole.role != "system":  # a prompt's date line counts when it is sent
                    part = replace(part, text=part.text.replace(line[0], ""))
        parts.append(part)
    return parts


def _date_line_in(text: str, profile: ClientProfile) -> re.Match[str] | None:
    for opens, closes, pattern in profile.date_lines:
        end = 0
        while (start := text.find(opens, end)) >= 0 and (end := text.find(closes, start + len(opens))) >= 0:
            if line := pattern.search(text, start + len(opens), end):
                return line
    return None


def _mark_of(message: Message, profile: ClientProfile) -> Mark | None:
    openings = [part.text[:_OPENING].lstrip() for part in message.texts]
    if _aside_in(message, profile):
        return "aside"
    if message.role == "system" and any(opening.startswith(profile.classifiers) for opening in openings):
        return "classifier"
    if any(opening.startswith(profile.side) for opening in openings):
        return "side"
    if openings and openings[0].startswith(profile.synthetic):
        return "synthetic"
    return "ambiguous" if openings and openings[0].startswith(profile.ambiguous) else None


def _content_of(part: Part) -> str:
    if part.kind != "attachment" or not part.source:
        return part.text + part.id
    block = {name: value for name, value in part.source.items() if name != "cache_control"}
    return xxh3_64_digest(spans.dumps(block, sort=True)).hex()


def _lasting_id(message: Message) -> str:
    """Returns a user message's id, unless it is so short that it may be a counter."""
    return message.id if len(message.id) >= 16 else ""
