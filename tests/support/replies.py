"""A reply as each wire format sends it, whole or as a stream."""

import json
from dataclasses import dataclass, field
from uuid import uuid4

from tests.support.native_replies import gemini, ollama


@dataclass
class Say:
    """`pieces` are the text's chunks, and `calls` are (name, arguments)."""

    pieces: list[str] = field(default_factory=list)
    calls: list[tuple[str, object]] = field(default_factory=list)
    signature: str | None = None
    input_tokens: int = 10
    cache_writes: int = 0
    stop: str | None = None
    model: str = "m"
    id: str = field(default_factory=lambda: uuid4().hex[:12])

    @property
    def text(self):
        return "".join(self.pieces)

    def tool_calls(self):
        for number, (name, arguments) in enumerate(self.calls):
            yield (
                f"call_{self.id}_{number}",
                name,
                arguments if isinstance(arguments, str) else json.dumps(arguments),
            )


def say(*pieces, **options):
    return Say(list(pieces), **options)


def event(data, named=False):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode(errors="backslashreplace")


def chat(reply, stream):
    head = {"id": f"chatcmpl-{reply.id}", "created": 1, "model": reply.model}
    usage = {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": 3,
        "total_tokens": reply.input_tokens + 3,
    }
    usage["prompt_tokens_details"] = {"cached_tokens": 4, "cache_write_tokens": reply.cache_writes}
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in reply.tool_calls()
    ]
    stop = reply.stop or ("tool_calls" if calls else "stop")
    if not stream:
        message = {"role": "assistant", "content": reply.text or None} | (
            {"tool_calls": calls} if calls else {}
        )
        choice = {"index": 0, "message": message, "finish_reason": stop}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in reply.pieces)]
    for index, call in enumerate(calls):
        name, arguments = call["function"].values()
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": name, "arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": a}}]} for a in _halves(arguments)
        ]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": stop})
    events = [head | {"choices": [choice]} for choice in choices] + [head | {"choices": [], "usage": usage}]
    return [*map(event, events), b"data: [DONE]\n\n"]


def responses(reply, stream):
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    message = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "status": "completed"}
    output = [message | {"content": content}] if reply.pieces else []
    output += [
        {
            "type": "function_call",
            "id": f"fc_{call_id}",
            "call_id": call_id,
            "arguments": arguments,
        }
        | dict(zip(("name", "namespace"), name.split(".")[::-1], strict=False))
        for call_id, name, arguments in reply.tool_calls()
    ]
    usage = {"input_tokens": reply.input_tokens, "output_tokens": 3, "total_tokens": reply.input_tokens + 3}
    usage |= {"input_tokens_details": {"cached_tokens": 4}, "output_tokens_details": {"reasoning_tokens": 0}}
    usage["input_tokens_details"]["cache_write_tokens"] = reply.cache_writes
    head = {"id": f"resp_{reply.id}", "object": "response", "created_at": 1, "model": reply.model}
    whole = head | {"status": "completed", "output": output, "usage": usage, "error": None}
    if reply.stop == "max_output_tokens":
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reply.stop}}
    if not stream:
        return whole
    events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(output):
        where = {"output_index": index, "item_id": item["id"], "content_index": 0}
        is_text = item["type"] == "message"
        empty = item | ({"content": []} if is_text else {"arguments": ""})
        events.append({"type": "response.output_item.added", "output_index": index, "item": empty})
        if is_text:
            events.append({"type": "response.content_part.added", "part": content[0] | {"text": ""}} | where)
            events += [{"type": "response.output_text.delta", "delta": p} | where for p in reply.pieces]
        done = item | {"status": "completed"}
        events.append({"type": "response.output_item.done", "output_index": index, "item": done})
    events.append({"type": "response.completed", "response": whole})
    return [event(data | {"sequence_number": number}, named=True) for number, data in enumerate(events)]


def anthropic(reply, stream):
    blocks = []  # each whole, as it starts, and its deltas
    if reply.signature:
        deltas = [{"type": "thinking_delta", "thinking": "Hm."}]
        deltas.append({"type": "signature_delta", "signature": reply.signature})
        empty = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append((empty | {"thinking": "Hm.", "signature": reply.signature}, empty, deltas))
    if reply.pieces:
        deltas = [{"type": "text_delta", "text": piece} for piece in reply.pieces]
        blocks.append(({"type": "text", "text": reply.text}, {"type": "text", "text": ""}, deltas))
    for call_id, name, arguments in reply.tool_calls():
        empty = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
        blocks.append((empty | {"input": None if stream else json.loads(arguments)}, empty, deltas))
    usage = {"input_tokens": reply.input_tokens - 4 - reply.cache_writes, "output_tokens": 3}
    usage |= {"cache_read_input_tokens": 4, "cache_creation_input_tokens": reply.cache_writes}
    head = {
        "id": f"msg_{reply.id}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "usage": usage,
    }
    stop = {"stop_reason": reply.stop or ("tool_use" if reply.calls else "end_turn"), "stop_sequence": None}
    if not stream:
        return head | stop | {"content": [whole for whole, _, _ in blocks]}
    events = [{"type": "message_start", "message": head | {"content": []}}]
    for index, (_, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 3}},
        {"type": "message_stop"},
    ]
    return [event(data, named=True) for data in events]


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


BY_PATH = {"completions": chat, "responses": responses, "messages": anthropic}
BY_PATH |= {"chat": ollama, "generateContent": gemini, "streamGenerateContent": gemini}
