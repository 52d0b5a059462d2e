"""Ollama's own API, `/api/chat`, whose stream is one JSON object to a line."""

import json
import re
from collections.abc import Set

from clawmini.formats import spans
from clawmini.formats.base import Endpoint, Format, Options
from clawmini.formats.message import (
    Json,
    Message,
    Part,
    Path,
    as_count,
    as_dict,
    as_dicts,
    as_str,
    read_content,
    read_result,
    role_of,
)
from clawmini.formats.reply import Reply, Usage, object_in
from clawmini.formats.spans import Edit


class Ollama(Format):
    name = "ollama"
    endpoints = {"turn": re.compile("POST .*/api/chat"), "unstamped": re.compile("POST .*/api/generate")}
    stream_type = "application/x-ndjson"

    def address(self, base: str, path: str, header_names: Set[str]) -> str | None:
        """Its API lies beside `/v1`, and its command line first asks the root whether it is up."""
        return base.removesuffix("/v1") + path if path == "/" or path.startswith("/api/") else None

    def options(self, fields: Json, endpoint: Endpoint) -> Options:
        return Options(as_str(fields.get("model")), fields.get("stream") is not False)

    def only_loads(self, body: bytes) -> bool:
        request = object_in(body)
        return "model" in request and not any(map(request.get, ("messages", "prompt", "images")))

    def read(self, items: list[Json]) -> Message:
        """Reads a message, less the ids of its calls, which the official libraries do not send back."""
        item = items[0]
        role, content, images = role_of(item), item.get("content"), item.get("images")
        if role == "tool":
            return Message(role, [read_result("", "" if content is None else content, ("content",))])
        parts = read_content(content) if isinstance(content, str) else []
        if isinstance(images, list) and isinstance(content, str | None):
            parts += [Part("attachment", name="image", source={"image": image}) for image in images]
        if thinking := as_str(item.get("thinking")):
            parts.append(Part("thinking", thinking))
        for call in as_dicts(item.get("tool_calls")):
            function = as_dict(call.get("function"))
            arguments = json.dumps(function.get("arguments") or {}, ensure_ascii=False)
            parts.append(Part("call", arguments, name=as_str(function.get("name"))))
        return Message(role, parts)

    def reply(self) -> Reply:
        return _Reply()

    def append(self, json: bytes, path: Path, text: str) -> Edit:
        """A message of images alone, or an empty result, can lack its content."""
        if (span := spans.fields(json, (0, len(json))).get("content")) is None:
            return spans.add_field(json, (), "content", text)
        is_null = json.startswith(b"null", span[0])
        return (*span, spans.dumps(text)) if is_null else super().append(json, path, text)

    def error(self, status: int, message: str) -> Json:
        return {"error": message}


def context_requests(model: str) -> list[tuple[str, str, bytes]]:
    """Returns the requests that load a model as a chat would, and then list the loaded ones."""
    return [("POST", "/api/generate", spans.dumps({"model": model})), ("GET", "/api/ps", b"")]


def context_in(listing: bytes, model: str) -> int | None:
    """Finds a model's context size in the list of the loaded ones."""
    name = model.lower().removeprefix("library/").removesuffix(":latest")
    for loaded in as_dicts(object_in(listing).get("models")):
        if as_str(loaded.get("name")).lower().removesuffix(":latest") == name:
            return as_count(loaded.get("context_length"))
    return None


class _Reply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[Json] = []

    def choices(self) -> list[list[Json]]:
        message: Json = {"role": "assistant", "content": self._text("content")}
        if thinking := self._text("thinking"):
            message["thinking"] = thinking
        if calls := [call for piece in self._pieces for call in as_dicts(piece.get("tool_calls"))]:
            message["tool_calls"] = calls
        return [[message]]

    def _text(self, field: str) -> str:
        return "".join(as_str(piece.get(field)) for piece in self._pieces)

    def _on_lines(self, lines: list[bytes]) -> None:
        for line in filter(None, lines):
            self._dispatch(line)

    def _on_event(self, event: Json) -> None:
        if piece := as_dict(event.get("message")):
            self._pieces.append(piece)
            self.begun = True
        if event.get("done"):
            self.stop, self.complete, self.ended = as_str(event.get("done_reason")), True, True
            given, said = as_count(event.get("prompt_eval_count")), as_count(event.get("eval_count"))
            self.usage = Usage(input_tokens=given, output_tokens=said)

    def _on_whole(self, body: Json) -> None:
        self._on_event(body)
