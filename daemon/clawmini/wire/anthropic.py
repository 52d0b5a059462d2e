"""Anthropic's Messages."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

from clawmini.wire.format import Format
from clawmini.wire.message import (
    Json,
    Message,
    Part,
    Tool,
    arguments_of,
    count,
    read_block,
    read_content,
    read_result,
    role_of,
    string,
    table,
    tables,
)
from clawmini.wire.reply import Reply, Usage

MAX_TOKENS = 8192  # the API requires a limit
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


def read(items: list[Json]) -> Message:
    content = items[0].get("content")
    blocks = [_read_block(block, index) for index, block in enumerate(tables(content))]
    parts = blocks or read_content(content)
    only_results = parts and all(part.kind == "result" for part in parts)
    return Message("tool" if only_results else role_of(items[0]), parts)


def _read_block(block: Json, index: int) -> Part:
    match block.get("type"):
        case "tool_use":
            arguments = json.dumps(block.get("input"), ensure_ascii=False)
            return Part("call", arguments, string(block.get("id")), string(block.get("name")))
        case "tool_result":
            return read_result(block.get("tool_use_id"), block.get("content"))
        case "thinking" | "redacted_thinking":
            signature = string(block.get("signature") or block.get("data"))
            return Part("thinking", string(block.get("thinking")), signature, source=block)
    return read_block(block, ("content", index))


def write(message: Message) -> list[Json]:
    if message.role in ("user", "system"):
        return [{"role": message.role, "content": message.text}]
    blocks = [block for part in message.parts if (block := _write_block(part))]
    return [{"role": "user" if message.role == "tool" else message.role, "content": blocks}]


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


def options(model: str, tools: Sequence[Tool]) -> Json:
    # At the top level, cache_control follows the newest message without changing any message's bytes.
    request = {
        "model": model,
        "stream": True,
        "max_tokens": MAX_TOKENS,
        "cache_control": {"type": "ephemeral"},
    }
    if tools:
        request["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in tools
        ]
    return request


def headers(key: str) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def error(status: int, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


class AnthropicReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int | None, Json] = {}
        self._pieces: dict[tuple[int | None, str], list[str]] = defaultdict(list)
        self._counts: dict[str, int] = {}

    def items(self) -> list[Json]:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._pieces.items():
            block, text = blocks.setdefault(index, {"type": "text"}), "".join(pieces)
            if field == "partial_json":
                block["input"] = arguments_of(Part("call", text)) or {}
            else:
                block[field] = string(block.get(field)) + text
        return [{"role": "assistant", "content": list(blocks.values())}]

    def _on_event(self, event: Json) -> None:
        index = count(event.get("index"))
        match event.get("type"):
            case "content_block_delta":
                self.begun = True
                for field, piece in table(event.get("delta")).items():
                    if field != "type" and isinstance(piece, str):
                        self._pieces[index, field].append(piece)
                        if field == "text":
                            self.fresh.append(piece)
            case "content_block_start":
                self._blocks[index] = table(event.get("content_block"))
            case "message_start":
                self._count(table(event.get("message")))
            case "message_delta":
                self.stop = string(table(event.get("delta")).get("stop_reason"))
                self._count(event)
            case "message_stop":
                self.complete = self.ended = True

    def _on_whole(self, body: Json) -> None:
        self._blocks = dict(enumerate(tables(body.get("content"))))
        self.stop, self.complete = string(body.get("stop_reason")), "content" in body
        self._count(body)

    def _count(self, holder: Json) -> None:
        counts = self._counts
        counts |= {name: n for name, n in table(holder.get("usage")).items() if count(n) is not None}
        cached, total = counts.get("cache_read_input_tokens"), counts.get("input_tokens")
        if total is not None:  # which leaves out what the cache served or took in
            total += (cached or 0) + counts.get("cache_creation_input_tokens", 0)
        self.usage = Usage(total, cached, counts.get("output_tokens"))


FORMAT = Format(
    name="anthropic",
    path="/messages",
    counting_path="/messages/count_tokens",
    messages_field="messages",
    system_field="system",
    text_block="text",
    spreads_replies=False,
    read=read,
    write=write,
    options=options,
    headers=headers,
    error=error,
    reply=AnthropicReply,
)
