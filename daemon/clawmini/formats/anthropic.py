"""Anthropic's Messages."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

from clawmini.formats.base import Endpoint, Options, WritableFormat
from clawmini.formats.message import (
    Json,
    Message,
    Part,
    Tool,
    arguments_of,
    as_count,
    as_dict,
    as_dicts,
    as_str,
    read_block,
    read_content,
    read_result,
    role_of,
)
from clawmini.formats.reply import Reply, Usage

MAX_TOKENS = 32_000  # the API requires a limit, and counts thinking against it
_STAND_ALONE = ("search_result", "tool_reference")  # the API refuses a result that has text beside these
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


class Anthropic(WritableFormat):
    name = "anthropic"
    path = "/messages"
    endpoints = {
        # OpenAI's threads and stored completions have a /messages too, which is something else.
        "turn": re.compile("POST (?!.*/(?:threads|completions)/).*/messages"),
        "count": re.compile("POST .*/messages/count_tokens"),
    }
    system_fields = ("system",)
    option_fields: tuple[str, ...] = ("model", "stream", "thread", "compaction", "container", "max_tokens")

    def options(self, fields: Json, endpoint: Endpoint) -> Options:
        options = super().options(fields, endpoint)
        options.is_probe = fields.get("max_tokens") == 1
        options.compacts = bool(fields.get("compaction"))
        options.previous_response = as_str(as_dict(fields.get("thread")).get("previous_message_id"))
        options.results_are_data = bool(fields.get("container"))  # code that runs there can call tools
        return options

    def read(self, items: list[Json]) -> Message:
        content = items[0].get("content")
        blocks = [_read_block(block, index) for index, block in enumerate(as_dicts(content))]
        parts = blocks or read_content(content)
        only_results = parts and all(part.kind == "result" for part in parts)
        return Message("tool" if only_results else role_of(items[0]), parts)

    def reply(self) -> Reply:
        return AnthropicReply()

    def error(self, status: int, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def write(self, message: Message) -> list[Json]:
        if message.role in ("user", "system"):
            return [{"role": message.role, "content": message.text}]
        blocks = [block for part in message.parts if (block := _write_block(part))]
        return [{"role": "user" if message.role == "tool" else message.role, "content": blocks}]

    def request(self, model: str, tools: Sequence[Tool]) -> Json:
        request: Json = {"model": model, "stream": True, "max_tokens": MAX_TOKENS}
        # At the top level, cache_control follows the newest message without changing any message's bytes.
        request["cache_control"] = {"type": "ephemeral"}
        if tools:
            request["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in tools
            ]
        return request

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def _read_block(block: Json, index: int) -> Part:
    match block.get("type"):
        case "tool_use":
            arguments = json.dumps(block.get("input"), ensure_ascii=False)
            return Part("call", arguments, as_str(block.get("id")), as_str(block.get("name")))
        case "tool_result":
            content = block.get("content")
            is_closed = any(one.get("type") in _STAND_ALONE for one in as_dicts(content))
            return read_result(
                block.get("tool_use_id"), content, () if is_closed else ("content", index, "content")
            )
        case "compaction":
            seal = block.get("signature") or block.get("encrypted_content") or block.get("content")
            return Part("summary", as_str(block.get("content")), as_str(seal))
        case "thinking" | "redacted_thinking":
            signature = as_str(block.get("signature") or block.get("data"))
            return Part("thinking", as_str(block.get("thinking")), signature, source=block)
    return read_block(block, ("content", index))


def _write_block(part: Part) -> Json | None:
    call_id = re.sub(r"[^a-zA-Z0-9_-]", "_", part.id) or "call"  # another provider may have made it
    match part.kind:
        case "text" if part.text.strip():
            return {"type": "text", "text": part.text}
        case "call":
            return {"type": "tool_use", "id": call_id, "name": part.name, "input": arguments_of(part) or {}}
        case "result":
            return {"type": "tool_result", "tool_use_id": call_id, "content": part.text}
        case "thinking" if part.id:
            return part.source
    return None


class AnthropicReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int | None, Json] = {}
        self._pieces: dict[tuple[int | None, str], list[str]] = defaultdict(list)
        self._counts: dict[str, int] = {}

    def choices(self) -> list[list[Json]]:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._pieces.items():
            block, text = blocks.setdefault(index, {"type": "text"}), "".join(pieces)
            if field == "partial_json":
                block["input"] = arguments_of(Part("call", text)) or {}
            else:
                block[field] = as_str(block.get(field)) + text
        return [[{"role": "assistant", "content": list(blocks.values())}]]

    def _on_event(self, event: Json) -> None:
        index = as_count(event.get("index"))
        match event.get("type"):
            case "content_block_delta":
                self.begun = True
                for field, piece in as_dict(event.get("delta")).items():
                    if field != "type" and isinstance(piece, str):
                        self._pieces[index, field].append(piece)
                        if field == "text":
                            self.fresh.append(piece)
            case "content_block_start":
                self._blocks[index] = as_dict(event.get("content_block"))
            case "message_start":
                self._note_id_and_usage(as_dict(event.get("message")))
            case "message_delta":
                self.stop = as_str(as_dict(event.get("delta")).get("stop_reason"))
                self._note_id_and_usage(event)
            case "message_stop":
                self.complete = self.ended = True

    def _on_whole(self, body: Json) -> None:
        self._blocks = dict(enumerate(as_dicts(body.get("content"))))
        self.stop, self.complete = as_str(body.get("stop_reason")), "content" in body
        self._note_id_and_usage(body)

    def _note_id_and_usage(self, holder: Json) -> None:
        self.response_id = as_str(holder.get("id")) or self.response_id
        self._counts |= counts_in(holder)
        self.usage = usage_of(self._counts)


def counts_in(holder: Json) -> dict[str, int]:
    """Returns the counts of tokens in a message or an event."""
    usage = as_dict(holder.get("usage"))
    counts = as_dict(usage.get("cache_creation")) | usage
    return {name: count for name, count in counts.items() if as_count(count) is not None}


def usage_of(counts: dict[str, int]) -> Usage:
    cached, written = counts.get("cache_read_input_tokens"), counts.get("cache_creation_input_tokens")
    if (total := counts.get("input_tokens")) is not None:  # which leaves those two out
        total += (cached or 0) + (written or 0)
    for_an_hour = min(written or 0, counts.get("ephemeral_1h_input_tokens", 0)) or None
    return Usage(total, cached, written, counts.get("output_tokens"), for_an_hour)
