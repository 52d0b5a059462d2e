"""The table of what single providers and models need in the daemon's own requests."""

import re
from collections.abc import Set
from enum import Enum

from msgspec.structs import replace

from clawmini.formats.message import Json, Message, Part, digest
from clawmini.settings.values import Provider

_MISTRAL = r" \S*mistral\.ai | ~?mistralai/"
_MAX_TOKENS = r"max_tokens|\d in the (output|completion)|requested \d+ output tokens"
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class Quirk(Enum):
    """Something that a model needs. Each has up to three values:

    - a pattern for where it is known to hold, which is sought in "PROVIDER HOST:PORT MODEL";
    - a pattern for the error that shows it to hold elsewhere;
    - other values for fields of the request. None leaves a field out.
    """

    CACHES_IF_ASKED = r"openrouter\.ai ~?anthropic/", None
    CACHES_BY_KEY = r" api\.openai\.com ", None
    DROPS_OLD_MESSAGES = r"^\S*ollama|:11434 ", None

    NO_TOOLS = (
        None,
        r"(not|n't) support (tool|function)|support tool use|function calling is not enabled"
        r"|tool.{0,40}(not supported|unsupported|requires --)|un(known|supported|recognized) .{0,30}tools",
    )
    REASONING_ON_EVERY_REPLY = r" api\.deepseek\.com | deepseek/", "reasoning_content.*(passed back|missing)"
    SIGNATURE_ON_EVERY_CALL = r"googleapis\.com \S*gemini", "missing a .?thought_signature"
    SHORT_CALL_IDS = _MISTRAL, "with a length of 9|ids should be alphanumeric"
    NO_USER_AFTER_RESULT = _MISTRAL, "role 'user' after role 'tool'"
    MUST_ALTERNATE = None, "must alternate"  # the chat templates of Gemma and Mistral

    PLAIN = None, None, {"stream_options": None, "max_tokens": 8192}  # also no tools and no thinking
    NO_STREAM_OPTIONS = None, "stream_options|include_usage", {"stream_options": None}
    NO_CACHE_CONTROL = None, "cache_control", {"cache_control": None}
    NO_CACHE_KEY = None, "prompt_cache_key", {"prompt_cache_key": None}
    SHORT_REPLIES = None, _MAX_TOKENS, {"max_tokens": 8192}
    SHORTER_REPLIES = None, _MAX_TOKENS, {"max_tokens": 4096}

    def __init__(self, place: str | None, error: str | None, fields: Json | None = None) -> None:
        self.place, self.error, self.fields = place, error, fields or {}


def known(provider: Provider, model: str) -> frozenset[Quirk]:
    where = f"{provider.name} {provider.base_url.split('/')[2]} {model}".lower()
    return frozenset(quirk for quirk in Quirk if quirk.place and re.search(quirk.place, where))


def shown_by(error: str, quirks: Set[Quirk], fields: Json) -> Quirk | None:
    """Finds another quirk that an error shows, and that would change a request with these fields."""
    for quirk in Quirk:
        matters = quirk is Quirk.MUST_ALTERNATE or fields.keys() & (quirk.fields or ["tools"])
        if matters and quirk not in quirks and quirk.error and re.search(quirk.error, error.lower()):
            return quirk
    return None


def adapt_fields(fields: Json, quirks: Set[Quirk], chat_id: int) -> Json:
    if Quirk.CACHES_IF_ASKED in quirks:
        fields = fields | {"cache_control": {"type": "ephemeral"}}
    if Quirk.CACHES_BY_KEY in quirks:
        fields = fields | {"prompt_cache_key": f"clawmini-{chat_id}"}
    others = {name: value for quirk in Quirk if quirk in quirks for name, value in quirk.fields.items()}
    return {name: kept for name, value in fields.items() if (kept := others.get(name, value)) is not None}


def adapt_message(message: Message, quirks: Set[Quirk]) -> Message:
    """Adapts a message of a request that offers tools."""
    parts = list(message.parts)
    if Quirk.REASONING_ON_EVERY_REPLY in quirks and message.role == "assistant":
        parts.insert(0, Part("thinking", source={"reasoning_content": ""}))  # its own comes later, and wins
    if Quirk.SIGNATURE_ON_EVERY_CALL in quirks and message.calls:
        first = message.calls[0]  # of a reply's calls, only this one is signed
        parts[parts.index(first)] = replace(first, source=_UNSIGNED | (first.source or {}))
    if Quirk.SHORT_CALL_IDS in quirks:
        parts = [_with_short_id(part) if part.kind in ("call", "result") else part for part in parts]
    return message if parts == message.parts else message.with_parts(parts)


def _with_short_id(part: Part) -> Part:
    return part if re.fullmatch("[a-zA-Z0-9]{9}", part.id) else replace(part, id=digest(part.id).hex()[:9])
