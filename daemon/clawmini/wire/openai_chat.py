"""OpenAI's Chat Completions, which most other providers speak too."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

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
        return Message(role, [read_result(item.get("tool_call_id"), item.get("content"))])
    content = item.get("content")
    parts = read_content(content or item.get("refusal") or content)
    if thinking := string(item.get("reasoning_content")):
        parts.append(Part("thinking", thinking, source={"reasoning_content": thinking}))
    # OpenRouter carries Claude's and Gemini's signed thinking here.
    if details := tables(item.get("reasoning_details")):
        signatures = "".join(string(detail.get("signature")) for detail in details)
        parts.append(Part("thinking", id=signatures, source={"reasoning_details": details}))
    parts += map(_read_call, tables(item.get("tool_calls")))
    return Message(role, parts)


def _read_call(call: Json) -> Part:
    function = table(call.get("function"))
    arguments, name = string(function.get("arguments")), string(function.get("name"))
    return Part("call", arguments, string(call.get("id")), name, source=call)


def write(message: Message) -> list[Json]:
    item: Json = {"role": message.role, "content": message.text}
    for result in message.results:
        item["tool_call_id"] = result.id
    if calls := message.calls:
        item["tool_calls"] = [_write_call(call) for call in calls]
    for thinking in message.thinking:  # DeepSeek and OpenRouter want it back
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


def _joined(fragments: list[Json]) -> Json:
    whole = {name: value for fragment in fragments for name, value in fragment.items() if value is not None}
    texts = (name for name in ("text", "summary") if name in whole)
    return whole | {name: "".join(string(fragment.get(name)) for fragment in fragments) for name in texts}


class ChatReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {"role": "assistant", "content": None}
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._details: list[Json] = []
        self._calls: list[tuple[Json, list[str]]] = []
        self._open_calls: dict[int | None, tuple[Json, list[str]]] = {}

    def items(self) -> list[Json]:
        message = self._message | {field: "".join(pieces) for field, pieces in self._texts.items()}
        if self._details:
            runs = groupby(
                self._details, lambda detail: (detail.get("index"), detail.get("type"), detail.get("id"))
            )
            message["reasoning_details"] = [_joined(list(fragments)) for _, fragments in runs]
        if self._calls:
            message["tool_calls"] = [
                call | {"function": {"name": call["function"].get("name"), "arguments": "".join(pieces)}}
                for call, pieces in self._calls
            ]
        return [message]

    def _on_event(self, event: Json) -> None:
        for field, piece in table(self._choice(event).get("delta")).items():
            if not piece:
                continue
            if field in _TEXT_FIELDS and isinstance(piece, str):
                self.begun = True
                self._texts[field].append(piece)
                if field in ("content", "refusal"):
                    self.fresh.append(piece)
            elif field == "reasoning_details":
                self._details += tables(piece)
            elif field == "tool_calls":
                for call in tables(piece):
                    self._on_call(call)

    def _on_call(self, piece: Json) -> None:
        self.begun = True
        index, function = count(piece.pop("index", None)), table(piece.get("function"))
        call, arguments = self._open_calls.get(index, ({}, []))
        # Gemini gives its calls no index, or the same one, so a new id starts a new call too.
        if not call or (piece.get("id") and call.get("id") not in (None, "", piece["id"])):
            call, arguments = self._open_calls[index] = (piece | {"function": function}, [])
            self._calls.append((call, arguments))
        call["id"] = call.get("id") or piece.get("id")
        arguments.append(string(function.get("arguments")))

    def _on_whole(self, body: Json) -> None:
        message = table(self._choice(body).get("message"))
        self._message |= message
        self.complete = bool(message)

    def _choice(self, body: Json) -> Json:
        """The first choice, noting what comes with it."""
        # This runs for each event of a stream, where calls to `table` and `tables` show in the time.
        if (usage := body.get("usage")) and isinstance(usage, dict):
            cached = table(usage.get("prompt_tokens_details")).get("cached_tokens")
            self.usage = Usage(
                count(usage.get("prompt_tokens")),
                count(usage.get("prompt_cache_hit_tokens", cached)),
                count(usage.get("completion_tokens")),
            )
        choices = body.get("choices")
        for choice in choices if isinstance(choices, list) else ():
            if isinstance(choice, dict) and not choice.get("index"):
                if stop := choice.get("finish_reason"):
                    self.stop, self.complete = string(stop), True
                    if stop == "error":  # OpenRouter's, for a model that failed midway
                        self.error = string(table(choice.get("error")).get("message")) or "the model failed"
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
