"""A reply as Gemini's and Ollama's own APIs send it, whole or as a stream."""

import json


def gemini(reply, stream):
    parts = [{"text": piece} for piece in (reply.pieces if stream else filter(None, [reply.text]))]
    calls = [
        {"functionCall": {"name": name, "args": json.loads(args)}} for _, name, args in reply.tool_calls()
    ]
    if reply.signature:
        # The first call carries the signature. Without calls the last part does, which in a stream is empty.
        if stream and not calls:
            parts.append({"text": ""})
        (calls[0] if calls else parts[-1])["thoughtSignature"] = reply.signature
        parts.insert(0, {"text": "Hm.", "thought": True})
    usage = {"promptTokenCount": reply.input_tokens, "cachedContentTokenCount": 4, "candidatesTokenCount": 2}
    usage |= {"thoughtsTokenCount": 1, "totalTokenCount": reply.input_tokens + 3}
    groups = [*([part] for part in parts), *filter(None, [calls])] if stream else [parts + calls]
    head = {"modelVersion": reply.model, "responseId": reply.id}
    chunks = [head | {"candidates": [{"content": {"role": "model", "parts": group}}]} for group in groups]
    chunks[-1]["candidates"][0]["finishReason"] = reply.stop or "STOP"
    chunks[-1]["usageMetadata"] = usage
    return [b"data: %b\r\n\r\n" % json.dumps(chunk).encode() for chunk in chunks] if stream else chunks[0]


def ollama(reply, stream):
    def line(done=False, **message):
        message = {"role": "assistant", "content": ""} | message
        return {"model": reply.model, "created_at": "2026-03-30T13:07:00Z", "message": message, "done": done}

    calls = [
        {"id": call_id, "function": {"index": index, "name": name, "arguments": json.loads(arguments)}}
        for index, (call_id, name, arguments) in enumerate(reply.tool_calls())
    ]
    thinking = {"thinking": "Hm."} if reply.signature else {}
    calling = {"tool_calls": calls} if calls else {}
    end = {"done_reason": reply.stop or "stop", "prompt_eval_count": reply.input_tokens, "eval_count": 3}
    if not stream:
        return line(True, content=reply.text, **thinking, **calling) | end
    messages = [thinking, *({"content": piece} for piece in reply.pieces), calling]
    lines = [*(line(**message) for message in messages if message), line(True) | end]
    return [json.dumps(each).encode() + b"\n" for each in lines]
