"""The wire formats, one module each. No other module names one, and no I/O happens here."""

from functools import lru_cache

from clawmini.formats.anthropic import Anthropic
from clawmini.formats.base import Endpoint, Format, WritableFormat
from clawmini.formats.clouds import Bedrock, Vertex
from clawmini.formats.gemini import Gemini
from clawmini.formats.ollama import Ollama
from clawmini.formats.openai_chat import ChatCompletions
from clawmini.formats.openai_responses import Responses

DEFAULT = ChatCompletions()  # for our own messages, and for errors on a path of no format
WRITABLE: dict[str, WritableFormat] = {one.name: one for one in (DEFAULT, Responses(), Anthropic())}
FORMATS: dict[str, Format] = {
    one.name: one for one in (*WRITABLE.values(), Gemini(), Ollama(), Vertex(), Bedrock())
}


@lru_cache(maxsize=64)
def endpoint_of(method: str, path: str) -> Endpoint | None:
    """Finds what a request asks for. The path decides, since one provider can speak several formats."""
    path = path.partition("?")[0].rstrip("/")
    for wire in FORMATS.values():
        for purpose, pattern in wire.endpoints.items():
            if found := pattern.fullmatch(f"{method} {path}"):
                return Endpoint(wire, purpose, found.groupdict(""))
    return None
