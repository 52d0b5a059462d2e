"""Gemini's own API, `generateContent`, which Vertex serves too.

Thought signatures stay where they are, and are not read: unlike Anthropic's they do not cover the messages
before them, and clients drop or replace them. Nor are the ids of calls, which clients make up and change.
"""

import json
import re
from collections import defaultdict
from collections.abc import Set

from clawmini.errors import ClawminiError
from clawmini.formats import spans
from clawmini.formats.base import Endpoint, Format, Options
from clawmini.formats.message import Json, Message, Part, Path, as_count, as_dict, as_dicts, as_str
from clawmini.formats.reply import Reply, Usage
from clawmini.formats.spans import Edit

_ROLES = {"model": "assistant", "system": "system"}  # a message that names none is the user's
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}
_VERSION = re.compile(r"/(?:upload/|download/)?v1(?:alpha|beta\d?)?/")
_NATIVE = re.compile(r"^/v1(?:alpha|beta)|:[a-z]+[A-Z]\w+(?:\?|$)|[?&]key=")  # a version, a method or a key


class Gemini(Format):
    name = "gemini"
    endpoints = {
        "turn": re.compile("POST .*/(?P<model>[^/]+):(?:(?P<stream>streamG)|g)enerateContent"),
        "count": re.compile("POST .*/(?P<model>[^/]+):countTokens"),
        "unstamped": re.compile(r"POST .*/(?:interactions|[^/]+:batchGenerateContent)"),
    }
    messages_field = "contents"
    system_fields = ("systemInstruction", "system_instruction")
    spreads_replies = True  # the official library sends a streamed reply back chunk by chunk

    def address(self, base: str, path: str, header_names: Set[str]) -> str | None:
        """Google's own API lies above its copy of OpenAI's, and both have a `/v1/models`."""
        if not (_NATIVE.search(path) or "x-goog-api-key" in header_names):
            return None
        base = base.removesuffix("/openai")
        return re.sub(r"/v1\w*$", "", base) + path if _VERSION.match(path) else base + path

    def options(self, fields: Json, endpoint: Endpoint) -> Options:
        return Options(endpoint.groups["model"], bool(endpoint.groups.get("stream")))

    def read(self, items: list[Json]) -> Message:
        holder, role = items[0], _ROLES.get(as_str(items[0].get("role")), "user")
        if role == "assistant":
            return _read_reply([part for item in items for part in as_dicts(item.get("parts"))])
        path: Path = ("parts",)
        if role == "system" and "content" in holder:  # the system instruction
            holder, path = as_dict(holder["content"]), ("content", "parts")
        given = holder.get("parts")
        parts = [_read_part(part, (*path, index)) for index, part in enumerate(as_dicts(given))]
        if isinstance(given, dict) and isinstance(given.get("text"), str):  # the API takes a lone part too
            parts = [_read_part(given, path)]
        return Message("tool" if parts and all(part.kind == "result" for part in parts) else role, parts)

    def reply(self) -> Reply:
        return _Reply()

    def text_block(self, text: str) -> Json:
        return {"text": text}

    def append(self, json: bytes, path: Path, text: str) -> Edit:
        if path[-1:] == ("response",):
            return spans.add_field(json, path, "time_of_this_result", text)
        is_lone = not path and json.startswith(b"{", spans.locate(json, ("parts",))[0])
        return super().append(json, path or (("parts", "text") if is_lone else ("parts",)), text)

    def error(self, status: int, message: str) -> Json:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "UNKNOWN")}}


def _read_reply(given: list[Json]) -> Message:
    """Reads a reply's text as one, since clients split it and join it as they please."""
    parts = [_read_part(part, ()) for part in given]
    text = "".join(part.text for part in parts if part.kind == "text")
    return Message("assistant", [Part("text", text), *(part for part in parts if part.kind != "text")])


def _read_part(part: Json, path: Path) -> Part:
    """Reads a part, whose fields the API takes in camel case or with underscores."""
    if isinstance(text := part.get("text"), str):
        return Part("thinking", text) if part.get("thought") else Part("text", text, path=(*path, "text"))
    for field, value in part.items():
        if field in ("functionCall", "function_call") and isinstance(value, dict):
            return Part("call", _as_text(value.get("args") or {}), name=as_str(value.get("name")))
        if field in ("functionResponse", "function_response") and isinstance(value, dict):
            return _read_result(value.get("response"), (*path, field, "response"))
    source = {field: value for field, value in part.items() if not field.startswith("thought")}
    return Part("attachment", name=next(iter(source)), source=source) if source else Part("thinking")


def _read_result(response: object, path: Path) -> Part:
    """Reads a function's response. If that has an `output` or `error`, the model may be shown no more."""
    for field in ("output", "error"):
        if field in as_dict(response):
            value = as_dict(response)[field]
            return Part("result", _as_text(value), path=(*path, field) if isinstance(value, str) else ())
    return Part("result", _as_text(response), path=path if isinstance(response, dict) else ())


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class _Reply(Reply):
    """A stream has no last event, and its usage can follow the finish reason, so it is read to its close."""

    def __init__(self) -> None:
        super().__init__()
        self._parts: dict[int, list[Json]] = defaultdict(list, {0: []})

    def choices(self) -> list[list[Json]]:
        return [[{"role": "model", "parts": _joined(self._parts[index])}] for index in sorted(self._parts)]

    def _on_event(self, event: Json) -> None:
        for candidate in as_dicts(event.get("candidates")):
            parts = as_dicts(as_dict(candidate.get("content")).get("parts"))
            self._parts[as_count(candidate.get("index")) or 0] += parts
            self.begun = self.begun or bool(parts)
            if stop := as_str(candidate.get("finishReason")):
                self.stop, self.complete = stop, True
        if reason := as_str(as_dict(event.get("promptFeedback")).get("blockReason")):
            self.error = f"the prompt was blocked: {reason}"
        if usage := as_dict(event.get("usageMetadata")):
            names = (
                "promptTokenCount",
                "cachedContentTokenCount",
                "candidatesTokenCount",
                "thoughtsTokenCount",
            )
            given, cached, said, thought = (as_count(usage.get(name)) for name in names)
            self.usage = Usage(given, cached, None, (said or 0) + thought if thought else said)

    def _on_whole(self, body: Json) -> None:
        self._on_event(body)

    def take_whole(self, body: bytes) -> None:
        """Without `alt=sse`, a stream is one JSON array of its events."""
        try:
            events = spans.objects(body, (0, len(body)))
        except (spans.UnknownShapeError, ClawminiError):
            events = [(0, len(body))]
        for start, end in events:
            super().take_whole(body[start:end])


def _joined(parts: list[Json]) -> list[Json]:
    """Joins the pieces of streamed text. A signature closes the text that it comes with."""
    runs: list[list[Json]] = []
    for part in parts:
        last = runs[-1][-1] if runs else {}
        is_open = "text" in last and "thoughtSignature" not in last
        if is_open and "text" in part and last.get("thought") == part.get("thought"):
            runs[-1].append(part)
        else:
            runs.append([part])
    return [
        run[-1] | {"text": "".join(as_str(part["text"]) for part in run)} if run[1:] else run[0]
        for run in runs
    ]
