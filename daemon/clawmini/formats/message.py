"""A message apart from any wire format."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from xxhash import xxh3_64_digest

Json = dict[str, Any]
Path = tuple[str | int, ...]

_ROLES = {"user": "user", "assistant": "assistant", "tool": "tool", "function": "tool"}
_RANDOM_ID = re.compile(r"(?=[A-Za-z]{0,40}\d)[A-Za-z0-9]{8}")  # unlike `call_0` or `functions.read:0`


class Part(Struct, frozen=True, gc=False):
    """A piece of a message. A `summary` is the provider's stand-in for the messages that it compacted."""

    kind: Literal["text", "attachment", "call", "result", "thinking", "summary"]
    text: str = ""  # for a call, its arguments as JSON
    id: str = ""  # a tool call's or summary's id; for thinking, a signature over all before it
    name: str = ""
    path: Path = ()  # where the text lies in the message's JSON; empty if nothing can be added there
    source: Json | None = None  # as the provider wrote it, for sending it back

    @property
    def digest(self) -> str:
        """Names a block of text, wherever in its message a client moves it."""
        return digest(self.text.strip()).hex()


class Message:
    """A message's parts, in order and by kind."""

    texts: Sequence[Part] = ()
    attachments: Sequence[Part] = ()
    calls: Sequence[Part] = ()
    results: Sequence[Part] = ()
    thinking: Sequence[Part] = ()
    summaries: Sequence[Part] = ()
    is_one_text = False

    def __init__(self, role: str, parts: list[Part], id: str = "") -> None:
        self.role = role  # user, assistant, system or tool
        self.parts, self.id = parts, id
        if len(parts) == 1 and parts[0].kind == "text" and role != "tool":  # as nearly all are
            self.texts, self.text, self.is_one_text = parts, parts[0].text, True
            return
        kinds: dict[str, list[Part]] = {}
        for part in parts:
            kinds.setdefault(part.kind, []).append(part)
        self.texts = kinds.get("text", ())
        self.attachments = kinds.get("attachment", ())
        self.calls = kinds.get("call", ())
        self.results = kinds.get("result", ())
        self.thinking = kinds.get("thinking", ())
        self.summaries = kinds.get("summary", ())
        self.text = "\n\n".join([p.text for p in (self.results if role == "tool" else self.texts) if p.text])

    @classmethod
    def saying(cls, role: str, text: str) -> "Message":
        return cls(role, [Part("text", text)])

    def with_role(self, role: str) -> "Message":
        return self if role == self.role else Message(role, self.parts, self.id)

    def with_parts(self, parts: list[Part]) -> "Message":
        return Message(self.role, parts, self.id)

    @property
    def signatures(self) -> list[str]:
        return [part.id for part in self.thinking if part.id]

    @property
    def last_text(self) -> Part | None:
        """The block that gets the stamp, so that a long document before a question stays cacheable."""
        for part in reversed(self.texts):
            if part.text and not part.text.isspace():
                return part
        return None

    @property
    def evidence(self) -> str | None:
        """What tells a reply or a tool result from all others, whatever becomes of its text."""
        if self.role == "tool":
            ids = [f"result {result.id}" for result in self.results]
        elif self.role != "assistant" or not (self.id or len(self.parts) > len(self.texts)):
            return None
        elif seals := [part.id for part in (*self.thinking, *self.summaries) if len(part.id) >= 16]:
            return digest(seals[0]).hex()
        elif self.id:
            return ascii(self.id)[1:-1]
        else:
            ids = [call.id for call in self.calls]
        return ascii(ids[0])[1:-1] if ids and _RANDOM_ID.search(ids[0]) else None

    @property
    def is_unmistakable(self) -> bool:
        """Whether its evidence can be trusted. An id that may be a counter must be all that it has."""
        return not self.id or bool(_RANDOM_ID.search(self.id)) or not (self.text or self.calls)


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Json


def digest(*pieces: str) -> bytes:
    return xxh3_64_digest("\0".join(pieces).encode("utf-8", "surrogatepass"))


# Clients and providers put null, or worse, where a value belongs. These give an empty one in its place.


def as_str(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_dicts(value: object) -> list[Json]:
    return [as_dict(item) for item in value] if isinstance(value, list) else []


def as_count(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 2**53 else None


def role_of(item: Json) -> str:
    return _ROLES.get(role, "system") if isinstance(role := item.get("role"), str) else "system"


def read_block(block: Json, path: Path) -> Part:
    if block.get("type") in ("text", "input_text", "output_text") and isinstance(block.get("text"), str):
        return Part("text", block["text"], path=(*path, "text"))
    if block.get("type") == "refusal":
        return Part("text", as_str(block.get("refusal")), path=(*path, "refusal"))
    return Part("attachment", name=as_str(block.get("type")), source=block)


def read_content(content: object) -> list[Part]:
    """Reads content that is a string or a list of blocks."""
    if isinstance(content, str):
        return [Part("text", content, "", "", ("content",))]
    return [read_block(block, ("content", index)) for index, block in enumerate(as_dicts(content))]


def read_result(call_id: object, content: object, path: Path) -> Part:
    """Reads a tool's output, which lies at `path` of its message."""
    text = "\n\n".join(
        part.text or f"[{part.name}]" for part in read_content(content) if part.text or part.name
    )
    return Part("result", text, as_str(call_id), path=path if isinstance(content, str | list) else ())


def arguments_of(call: Part) -> Json | None:
    """Returns a call's arguments, or None if they are not a JSON object."""
    try:
        arguments = json.loads(call.text or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def valid_arguments(call: Part) -> str:
    """Returns a call's arguments, or `{}`: providers refuse broken ones, even their own."""
    return call.text if call.text and arguments_of(call) is not None else "{}"
