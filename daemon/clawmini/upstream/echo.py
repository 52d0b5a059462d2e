"""The built-in provider, which shows what a model would receive. It speaks Chat Completions."""

from clawmini.errors import ClawminiError
from clawmini.formats import DEFAULT
from clawmini.formats.message import as_dict, as_dicts
from clawmini.formats.spans import dumps, loads

OPENING = "A model would receive: "


def echo(path: str, body: bytes) -> tuple[str, bytes]:
    """Returns the content type and the body of its response."""
    request = as_dict(loads(body)) if path.endswith(DEFAULT.path) and body else {}
    if not (messages := as_dicts(request.get("messages"))):
        raise ClawminiError(f"echo answers only messages that are sent to {DEFAULT.path}", 404)
    message = {"role": "assistant", "content": OPENING + DEFAULT.read(messages[-1:]).text}
    head, choice = {"id": "echo", "created": 0, "model": "echo"}, {"index": 0, "finish_reason": "stop"}
    if request.get("stream"):
        chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        return DEFAULT.stream_type, b"data: %b\n\ndata: [DONE]\n\n" % dumps(chunk)
    whole = head | {"object": "chat.completion", "choices": [choice | {"message": message}]}
    return "application/json", dumps(whole)
