"""OpenAI's Responses."""

from collections.abc import Sequence

from msgspec.structs import replace

from clawmini.wire.format import Format, bearer, openai_error
from clawmini.wire.message import (
    Json,
    Message,
    Part,
    Tool,
    count,
    read_content,
    read_result,
    role_of,
    string,
    table,
    tables,
    valid_arguments,
)
from clawmini.wire.reply import Reply, Usage


def read(items: list[Json]) -> Message:
    read_items = [_read_item(item) for item in items]
    parts = [part for _, item_parts in read_items for part in item_parts]
    return Message(read_items[0][0], parts, string(items[-1].get("id")))


def _read_item(item: Json) -> tuple[str, list[Part]]:
    kind = string(item.get("type")) or "item_reference"
    if "role" in item:
        parts = read_content(item.get("content"))
        if "phase" in item:  # whether a reply is commentary or the answer; the model wants it back
            parts = [
                replace(part, source={"phase": item["phase"]}) if part.kind == "text" else part
                for part in parts
            ]
        return role_of(item), parts
    if kind.endswith("_output"):
        return "tool", [read_result(item.get("call_id"), item.get("output"))]
    if "call_id" in item:
        arguments = string(item.get("arguments")) or string(item.get("input"))
        return "assistant", [
            Part("call", arguments, string(item["call_id"]), string(item.get("name")) or kind)
        ]
    if kind == "reasoning":
        return "assistant", [
            Part("thinking", string(part.get("text"))) for part in tables(item.get("summary"))
        ]
    # A call of one of the provider's own tools is the model's doing; any other item is the client's.
    role = "assistant" if kind.endswith("_call") or kind == "item_reference" else "system"
    return role, [Part("attachment", name=kind, source=item)]


def write(message: Message) -> list[Json]:
    if results := message.results:
        return [{"type": "function_call_output", "call_id": r.id, "output": r.text} for r in results]
    phase = next((part.source for part in reversed(message.texts) if part.source), {})
    said = (
        [{"type": "message", "role": message.role, "content": message.text} | phase] if message.text else []
    )
    return said + [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": valid_arguments(call)}
        for call in message.calls
    ]


def options(model: str, tools: Sequence[Tool]) -> Json:
    request: Json = {"model": model, "stream": True, "store": False}
    if tools:
        request["tools"] = [{"type": "function", **tool._asdict(), "strict": False} for tool in tools]
    return request


class ResponsesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._open_text: list[str] = []

    def items(self) -> list[Json]:
        if not self._open_text:
            return self._items
        content = [{"type": "output_text", "text": "".join(self._open_text)}]
        return [*self._items, {"type": "message", "role": "assistant", "content": content}]

    def _on_event(self, event: Json) -> None:
        kind = string(event.get("type"))
        if kind.endswith(".delta"):
            self.begun = True
            if kind in ("response.output_text.delta", "response.refusal.delta"):
                self._open_text.append(string(event.get("delta")))
                self.fresh.append(self._open_text[-1])
        elif kind == "response.output_item.done":
            self._items.append(table(event.get("item")))
            if "role" in self._items[-1]:
                self._open_text = []
        elif kind == "response.created":
            self.response_id = string(table(event.get("response")).get("id")) or None
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self.ended = True
            self._finish(table(event.get("response")))
            if kind == "response.failed":
                self.error = self.error or "the response failed"

    def _on_whole(self, body: Json) -> None:
        self._finish(body)

    def _finish(self, response: Json) -> None:
        if output := tables(response.get("output")):
            self._items, self._open_text = output, []
        self.complete = True
        error = table(response.get("error"))
        self.error = (
            ": ".join(filter(None, (string(error.get("code")), string(error.get("message"))))) or None
        )
        self.response_id = string(response.get("id")) or self.response_id
        self.stop = string(table(response.get("incomplete_details")).get("reason") or response.get("status"))
        usage = table(response.get("usage"))
        cached = table(usage.get("input_tokens_details")).get("cached_tokens")
        self.usage = Usage(count(usage.get("input_tokens")), count(cached), count(usage.get("output_tokens")))


FORMAT = Format(
    name="openai-responses",
    path="/responses",
    counting_path="/responses/input_tokens",
    messages_field="input",
    system_field="instructions",
    text_block="input_text",
    spreads_replies=True,
    read=read,
    write=write,
    options=options,
    headers=bearer,
    error=openai_error,
    reply=ResponsesReply,
)
