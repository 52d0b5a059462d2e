"""OpenAI's Responses."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from clawmini.formats.base import Endpoint, Options, WritableFormat
from clawmini.formats.message import (
    Json,
    Message,
    Part,
    Tool,
    as_count,
    as_dict,
    as_dicts,
    as_str,
    read_content,
    read_result,
    role_of,
    valid_arguments,
)
from clawmini.formats.reply import Reply, Usage

_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")  # the others have a fixed shape


class Responses(WritableFormat):
    name = "openai-responses"
    path = "/responses"
    endpoints = {
        "turn": re.compile("POST .*/responses"),
        "count": re.compile("POST .*/responses/input_tokens"),
        "compact": re.compile("POST .*/responses/compact"),
        "fetch": re.compile("(?:GET|POST(?=.*/cancel$)) .*/responses/(?P<id>[^/]+)(?:/cancel)?"),
    }
    messages_field = "input"
    system_fields = ("instructions",)
    option_fields = ("model", "stream", "previous_response_id", "conversation")
    spreads_replies = True

    def options(self, fields: Json, endpoint: Endpoint) -> Options:
        options, conversation = super().options(fields, endpoint), fields.get("conversation")
        options.previous_response = as_str(fields.get("previous_response_id"))
        options.conversation = as_str(as_dict(conversation).get("id") or conversation)
        return options

    def read(self, items: list[Json]) -> Message:
        read_items = [_read_item(item) for item in items]
        parts = [part for _, item_parts in read_items for part in item_parts]
        return Message(read_items[0][0], parts, as_str(items[-1].get("id")))

    def reply(self) -> Reply:
        return _Reply()

    def text_block(self, text: str) -> Json:
        return {"type": "input_text", "text": text}

    def write(self, message: Message) -> list[Json]:
        if results := message.results:
            return [{"type": "function_call_output", "call_id": r.id, "output": r.text} for r in results]
        phase = next((part.source for part in reversed(message.texts) if part.source), {})
        said = {"type": "message", "role": message.role, "content": message.text} | phase
        return [said] * bool(message.text) + [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": valid_arguments(c)}
            for c in message.calls
        ]

    def request(self, model: str, tools: Sequence[Tool]) -> Json:
        request: Json = {"model": model, "stream": True, "store": False}
        if tools:
            request["tools"] = [{"type": "function", **tool._asdict(), "strict": False} for tool in tools]
        return request


def _read_item(item: Json) -> tuple[str, list[Part]]:
    kind = as_str(item.get("type")) or "item_reference"
    if "role" in item:
        parts = read_content(item.get("content"))
        if "phase" in item:  # whether a reply is commentary or the answer; the model wants it back
            parts = [
                replace(part, source={"phase": item["phase"]}) if part.kind == "text" else part
                for part in parts
            ]
        return role_of(item), parts
    if kind.endswith("_output"):
        path = ("output",) if kind in _TEXT_OUTPUTS else ()
        return "tool", [read_result(item.get("call_id"), item.get("output"), path)]
    if kind == "compaction":
        return "assistant", [Part("summary", id=as_str(item.get("encrypted_content")))]
    if "call_id" in item:
        arguments = as_str(item.get("arguments")) or as_str(item.get("input"))
        return "assistant", [
            Part("call", arguments, as_str(item["call_id"]), as_str(item.get("name")) or kind)
        ]
    if kind == "reasoning":
        return "assistant", [
            Part("thinking", as_str(part.get("text"))) for part in as_dicts(item.get("summary"))
        ]
    # A call of one of the provider's own tools is the model's doing; any other item is the client's.
    role = "assistant" if kind.endswith("_call") or kind == "item_reference" else "system"
    return role, [Part("attachment", name=kind, source=item)]


class _Reply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._open_text: list[str] = []

    def choices(self) -> list[list[Json]]:
        if not self._open_text:
            return [self._items] if self._items else []
        content = [{"type": "output_text", "text": "".join(self._open_text)}]
        return [[*self._items, {"type": "message", "role": "assistant", "content": content}]]

    def _on_event(self, event: Json) -> None:
        kind = as_str(event.get("type"))
        if kind.endswith(".delta"):
            self.begun = True
            if kind in ("response.output_text.delta", "response.refusal.delta"):
                self._open_text.append(as_str(event.get("delta")))
                self.fresh.append(self._open_text[-1])
        elif kind == "response.output_item.done":
            self._items.append(as_dict(event.get("item")))
            if "role" in self._items[-1]:
                self._open_text = []
        elif kind == "response.created":
            response = as_dict(event.get("response"))
            self.response_id, self.pending = as_str(response.get("id")), bool(response.get("background"))
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self.ended = True
            self._finish(as_dict(event.get("response")))
            if kind == "response.failed":
                self.error = self.error or "the response failed"

    def _on_whole(self, body: Json) -> None:
        self._finish(body)

    def _finish(self, response: Json) -> None:
        if output := as_dicts(response.get("output")):
            self._items, self._open_text = output, []
        if response.get("object") == "response.compaction":  # the rest is the request's messages again
            self._items = [item for item in output if item.get("type") == "compaction"]
        self.pending = response.get("status") in ("queued", "in_progress")
        self.complete = not self.pending and response.get("status") != "cancelled"
        error = as_dict(response.get("error"))
        self.error = (
            ": ".join(filter(None, (as_str(error.get("code")), as_str(error.get("message"))))) or None
        )
        self.response_id = as_str(response.get("id")) or self.response_id
        self.stop = as_str(
            as_dict(response.get("incomplete_details")).get("reason") or response.get("status")
        )
        usage = as_dict(response.get("usage"))
        details = as_dict(usage.get("input_tokens_details"))
        self.usage = Usage(
            as_count(usage.get("input_tokens")),
            as_count(details.get("cached_tokens")),
            as_count(details.get("cache_write_tokens")),
            as_count(usage.get("output_tokens")),
        )
