"""A message apart from any wire format."""

import json
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Path = tuple[str | int, ...]


class Part(NamedTuple):
    kind: Literal["text", "attachment", "call", "result", "thinking"]
    text: str = ""  # for a call, its arguments as JSON
    id: str = ""  # the tool call's id; for thinking, its signature
    name: str = ""
    path: Path = ()  # where the text lies in the message's JSON
    source: Json | None = None  # as the provider wrote it, for sending it back


class Message(NamedTuple):
    role: str  # user, assistant, system or tool
    parts: tuple[Part, ...]
    id: str = ""

    @classmethod
    def saying(cls, role: str, text: str) -> "Message":
        return cls(role, (Part("text", text),))

    def of_kind(self, kind: str) -> list[Part]:
        return [part for part in self.parts if part.kind == kind]

    @property
    def signatures(self) -> list[str]:
        return [part.id for part in self.parts if part.kind == "thinking" and part.id]

    @property
    def text(self) -> str:
        kind = "result" if self.role == "tool" else "text"
        return "\n\n".join([part.text for part in self.parts if part.kind == kind and part.text])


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
    role = string(item.get("role"))
    return {"user": "user", "assistant": "assistant", "tool": "tool", "function": "tool"}.get(role, "system")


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
