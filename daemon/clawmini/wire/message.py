"""A message apart from any wire format."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct

Json = dict[str, Any]
Path = tuple[str | int, ...]

_ROLES = {"user": "user", "assistant": "assistant", "tool": "tool", "function": "tool"}


class Part(Struct, frozen=True, gc=False):
    kind: Literal["text", "attachment", "call", "result", "thinking"]
    text: str = ""  # for a call, its arguments as JSON
    id: str = ""  # the tool call's id; for thinking, its signature
    name: str = ""
    path: Path = ()  # where the text lies in the message's JSON
    source: Json | None = None  # as the provider wrote it, for sending it back


class Message:
    """Its parts in order, and by kind."""

    __slots__ = ("attachments", "calls", "id", "parts", "results", "role", "text", "texts", "thinking")

    def __init__(self, role: str, parts: list[Part], id: str = "") -> None:
        self.role = role  # user, assistant, system or tool
        self.parts, self.id = parts, id
        kinds: dict[str, list[Part]] = {}
        for part in parts:
            kinds.setdefault(part.kind, []).append(part)
        self.texts: Sequence[Part] = kinds.get("text", ())
        self.attachments: Sequence[Part] = kinds.get("attachment", ())
        self.calls: Sequence[Part] = kinds.get("call", ())
        self.results: Sequence[Part] = kinds.get("result", ())
        self.thinking: Sequence[Part] = kinds.get("thinking", ())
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


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Json


def string(value: object) -> str:
    """Clients and providers put null, or worse, where a string belongs."""
    return value if isinstance(value, str) else ""


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Json]:
    return [table(item) for item in value] if isinstance(value, list) else []


def count(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 2**53 else None


def role_of(item: Json) -> str:
    return _ROLES.get(string(item.get("role")), "system")


def read_block(block: Json, path: Path) -> Part:
    if block.get("type") in ("text", "input_text", "output_text") and isinstance(block.get("text"), str):
        return Part("text", block["text"], path=(*path, "text"))
    if block.get("type") == "refusal":
        return Part("text", string(block.get("refusal")), path=(*path, "refusal"))
    return Part("attachment", name=string(block.get("type")), source=block)


def read_content(content: object) -> list[Part]:
    """Every format has content that is a string or a list of blocks."""
    if isinstance(content, str):
        return [Part("text", content, path=("content",))]
    return [read_block(block, ("content", index)) for index, block in enumerate(tables(content))]


def read_result(call_id: object, content: object) -> Part:
    text = "\n\n".join(
        part.text or f"[{part.name}]" for part in read_content(content) if part.text or part.name
    )
    return Part("result", text, id=string(call_id))


def arguments_of(call: Part) -> Json | None:
    """None if the model wrote something other than a JSON object."""
    try:
        arguments = json.loads(call.text or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def valid_arguments(call: Part) -> str:
    """Providers refuse a history that holds broken arguments, even their own."""
    return call.text if call.text and arguments_of(call) is not None else "{}"
