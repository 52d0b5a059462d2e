"""OpenAI's Chat Completions, which most other providers speak too."""

from collections import defaultdict
from collections.abc import Sequence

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

_TEXT_FIELDS = ("content", "refusal", "reasoning_content", "reasoning")


def read(items: list[Json]) -> Message:
    item = items[0]
    role = role_of(item)
    if role == "tool":
        return Message(role, (read_result(item.get("tool_call_id"), item.get("content")),))
    parts = read_content(item.get("content") or item.get("refusal") or item.get("content"))
    if thinking := string(item.get("reasoning_content")):
        parts.append(Part("thinking", thinking, source={"reasoning_content": thinking}))
    # OpenRouter carries Claude's signed thinking here.
    for detail in tables(item.get("reasoning_details")):
        parts.append(Part("thinking", string(detail.get("text")), id=string(detail.get("signature"))))
    for call in tables(item.get("tool_calls")):
        function = table(call.get("function"))
        arguments, name = string(function.get("arguments")), string(function.get("name"))
        parts.append(Part("call", arguments, string(call.get("id")), name, source=call))
    return Message(role, tuple(parts))


def write(message: Message) -> list[Json]:
    item: Json = {"role": message.role, "content": message.text}
    for result in message.of_kind("result"):
        item["tool_call_id"] = result.id
    if calls := message.of_kind("call"):
        item["tool_calls"] = [_write_call(call) for call in calls]
        # DeepSeek wants its reasoning back within a tool round, and others refuse it elsewhere.
        for thinking in message.of_kind("thinking"):
            item |= thinking.source or {}
    return [item]


def _write_call(call: Part) -> Json:
    function = {"name": call.name, "arguments": valid_arguments(call)}
    # Gemini signs each call in a field of its own.
    return (call.source or {}) | {"id": call.id, "type": "function", "function": function}


def options(model: str, tools: Sequence[Tool]) -> Json:
    request: Json = {"model": model, "stream": True, "stream_options": {"include_usage": True}}
    if tools:
        request["tools"] = [{"type": "function", "function": tool._asdict()} for tool in tools]
    return request


class ChatReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {"role": "assistant", "content": None}
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._calls: dict[object, tuple[Json, list[str]]] = {}

    def items(self) -> list[Json]:
        message = self._message | {field: "".join(pieces) for field, pieces in self._texts.items()}
        if self._calls:
            message["tool_calls"] = [
                call | {"function": {"name": call["function"].get("name"), "arguments": "".join(pieces)}}
                for call, pieces in self._calls.values()
            ]
        return [message]

    def _on_event(self, event: Json) -> None:
        delta = table(self._choice(event).get("delta"))
        for field, piece in delta.items():
            if piece and field in _TEXT_FIELDS and isinstance(piece, str):
                self.begun = True
                self._texts[field].append(piece)
                if field in ("content", "refusal"):
                    self.fresh.append(piece)
        if "tool_calls" in delta:
            for piece in tables(delta["tool_calls"]):
                self._on_call(piece)

    def _on_call(self, piece: Json) -> None:
        self.begun = True
        index, function = count(piece.pop("index", None)), table(piece.get("function"))
        slot = string(piece.get("id")) if index is None else index  # Gemini numbers no calls
        call, arguments = self._calls.setdefault(slot, (piece | {"function": function}, []))
        call["id"] = call.get("id") or piece.get("id")
        arguments.append(string(function.get("arguments")))

    def _on_whole(self, body: Json) -> None:
        message = table(self._choice(body).get("message"))
        self._message |= message
        self.complete = bool(message)
        self.fresh.append(read([self._message]).text)

    def _choice(self, body: Json) -> Json:
        """The first choice, noting what comes with it."""
        if usage := table(body.get("usage")):
            cached = table(usage.get("prompt_tokens_details")).get("cached_tokens")
            self.usage = Usage(
                count(usage.get("prompt_tokens")),
                count(usage.get("prompt_cache_hit_tokens", cached)),
                count(usage.get("completion_tokens")),
            )
        for choice in tables(body.get("choices")):
            if not choice.get("index"):
                if stop := choice.get("finish_reason"):
                    self.stop, self.complete = string(stop), True
                return choice
        return {}


FORMAT = Format(
    name="openai-chat",
    path="/chat/completions",
    counting_path=None,
    messages_field="messages",
    system_field=None,
    text_block="text",
    spreads_replies=False,
    read=read,
    write=write,
    options=options,
    headers=bearer,
    error=openai_error,
    reply=ChatReply,
)
