"""OpenAI's Chat Completions, which most other providers speak too."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from clawmini.formats.base import WritableFormat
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
from clawmini.formats.reply import CONTEXT_FULL, Reply, Usage

_TEXT_FIELDS = ("content", "refusal", "reasoning_content", "reasoning")
_FAILED = ("error", "network_error", "abort", "insufficient_system_resource")  # reasons to stop


class ChatCompletions(WritableFormat):
    name = "openai-chat"
    path = "/chat/completions"
    endpoints = {
        "turn": re.compile("POST .*/chat/completions"),
        "unstamped": re.compile("POST .*/completions"),
    }

    def read(self, items: list[Json]) -> Message:
        item = items[0]
        role, content = role_of(item), item.get("content")
        if role == "tool":
            return Message(role, [read_result(item.get("tool_call_id"), content, ("content",))])
        parts = read_content(content or item.get("refusal") or content)
        if isinstance(content, str) and len(item) == 2 and "role" in item:  # as most are
            return Message(role, parts)
        # Mistral's thinking is a block of the content, and goes back in its place.
        for index, block in enumerate(as_dicts(content)):
            if isinstance(block.get("thinking"), list):
                parts[index] = Part("thinking", _text_of(block["thinking"]), source={"content": content})
        if thinking := as_str(item.get("reasoning_content")):
            parts.append(Part("thinking", thinking, source={"reasoning_content": thinking}))
        # OpenRouter carries Claude's and Gemini's signed thinking here.
        if details := as_dicts(item.get("reasoning_details")):
            signatures = "".join(as_str(detail.get("signature")) for detail in details)
            parts.append(Part("thinking", id=signatures, source={"reasoning_details": details}))
        parts += map(_read_call, as_dicts(item.get("tool_calls")))
        return Message(role, parts)

    def reply(self) -> Reply:
        return _Reply()

    def write(self, message: Message) -> list[Json]:
        item: Json = {"role": message.role, "content": message.text}
        for result in message.results:
            item["tool_call_id"] = result.id
        if calls := message.calls:
            item["tool_calls"] = [_write_call(call) for call in calls]
        for thinking in message.thinking:  # DeepSeek and OpenRouter want it back
            item |= thinking.source or {}
        return [item]

    def request(self, model: str, tools: Sequence[Tool]) -> Json:
        request: Json = {"model": model, "stream": True, "stream_options": {"include_usage": True}}
        if tools:
            request["tools"] = [{"type": "function", "function": tool._asdict()} for tool in tools]
        return request


def _read_call(call: Json) -> Part:
    function = as_dict(call.get("function"))
    arguments, name = as_str(function.get("arguments")), as_str(function.get("name"))
    return Part("call", arguments, as_str(call.get("id")), name, source=call)


def _write_call(call: Part) -> Json:
    function = {"name": call.name, "arguments": valid_arguments(call)}
    # Gemini signs each call in a field of its own.
    return (call.source or {}) | {"id": call.id, "type": "function", "function": function}


def _text_of(blocks: object) -> str:
    return "".join(as_str(block.get("text")) for block in as_dicts(blocks))


def _joined(fragments: list[Json]) -> Json:
    whole = {name: value for fragment in fragments for name, value in fragment.items() if value is not None}
    texts = (name for name in ("text", "summary") if name in whole)
    return whole | {name: "".join(as_str(fragment.get(name)) for fragment in fragments) for name in texts}


class _Choice:
    """One of the replies that a request with `n` asks for, as it is put together."""

    def __init__(self) -> None:
        self.whole: Json = {"role": "assistant", "content": None}
        self.texts: dict[str, list[str]] = defaultdict(list)
        self.details: list[Json] = []
        self.thinking: list[str] = []  # from blocks of the content
        self.extra: object = None  # Gemini's signature, if it came apart from any call
        self._calls: list[tuple[Json, list[str]]] = []
        self._open_calls: dict[int | None, tuple[Json, list[str]]] = {}

    def message(self) -> Json:
        message: Json = self.whole | {field: "".join(pieces) for field, pieces in self.texts.items()}
        if self.thinking:
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "".join(self.thinking)}]}
            text = message["content"]
            message["content"] = [thinking, {"type": "text", "text": text}] if text else [thinking]
        if self.details:
            runs = groupby(self.details, lambda one: (one.get("index"), one.get("type"), one.get("id")))
            message["reasoning_details"] = [_joined(list(fragments)) for _, fragments in runs]
        if self._calls:
            message["tool_calls"] = [
                call
                | {"function": {"name": as_dict(call["function"]).get("name"), "arguments": "".join(pieces)}}
                for call, pieces in self._calls
            ]
            if self.extra:
                message["tool_calls"][0].setdefault("extra_content", self.extra)
        return message

    def add_to_call(self, piece: Json) -> None:
        index, function = as_count(piece.pop("index", None)), as_dict(piece.get("function"))
        is_signature = self._calls and not (piece.get("id") or any(function.values()))
        call, arguments = self._open_calls.get(index, self._calls[-1] if is_signature else ({}, []))
        # Gemini gives its calls no index, or the same one, so a new id starts a new call too.
        if not call or (piece.get("id") and call.get("id") not in (None, "", piece["id"])):
            call, arguments = self._open_calls[index] = (piece | {"function": function}, [])
            self._calls.append((call, arguments))
        call.update({name: value for name, value in piece.items() if not call.get(name)})
        arguments.append(as_str(function.get("arguments")))


class _Reply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[int, _Choice] = defaultdict(_Choice, {0: _Choice()})

    def choices(self) -> list[list[Json]]:
        return [[self._choices[index].message()] for index in sorted(self._choices)]

    def _on_event(self, event: Json) -> None:
        if usage := event.get("usage"):
            self._note_usage(as_dict(usage))
        # This runs for each event of a stream, where calls to `as_dict` and `as_dicts` show in the time.
        given = event.get("choices")
        for choice in given if isinstance(given, list) else ():
            if isinstance(choice, dict):
                index = choice.get("index")
                self._on_choice(choice, self._choices[index if isinstance(index, int) else 0])

    def _on_whole(self, body: Json) -> None:
        self._note_usage(as_dict(body.get("usage")))
        for index, choice in enumerate(as_dicts(body.get("choices"))):
            message = as_dict(choice.get("message"))
            self.begun |= bool(message.get("content") or message.get("tool_calls"))
            self._on_choice(choice, self._choices[index])
            self._choices[index].whole |= message
            self.complete = bool(message)

    def _on_choice(self, given: Json, choice: _Choice) -> None:
        for field, piece in as_dict(given.get("delta")).items():
            if not piece:
                continue
            if field in _TEXT_FIELDS and isinstance(piece, str):
                self.begun = True
                choice.texts[field].append(piece)
                if field in ("content", "refusal"):
                    self.fresh.append(piece)
            elif field == "content":
                self.begun = True
                choice.thinking += [_text_of(one["thinking"]) for one in as_dicts(piece) if "thinking" in one]
                choice.texts[field].append(text := _text_of(piece))
                self.fresh.append(text)
            elif field == "extra_content":
                choice.extra = piece
            elif field == "reasoning_details":
                choice.details += as_dicts(piece)
            elif field == "tool_calls":
                self.begun = True
                for call in as_dicts(piece):
                    choice.add_to_call(call)
        if stop := given.get("finish_reason"):
            self.stop, self.complete = as_str(stop), True
            if stop in _FAILED or (stop in CONTEXT_FULL and not self.begun):
                why = as_str(as_dict(given.get("error")).get("message"))
                self.error = why or f"the model stopped with {stop}"

    def _note_usage(self, usage: Json) -> None:
        details = as_dict(usage.get("prompt_tokens_details"))
        self.usage = Usage(
            as_count(usage.get("prompt_tokens")),
            as_count(usage.get("prompt_cache_hit_tokens", details.get("cached_tokens"))),
            as_count(details.get("cache_write_tokens")),
            as_count(usage.get("completion_tokens")),
        )
