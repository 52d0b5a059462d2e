"""The clients that clawmini knows, one module of data each, and how to tell which one sent a request."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache

from clawmini.clients import (
    aider,
    claude,
    cline,
    codex,
    continue_,
    crush,
    gemini,
    open_webui,
    opencode,
    pi,
    qwen,
)
from clawmini.clients.profile import ClientProfile

PROFILES: list[ClientProfile] = [
    module.PROFILE
    for module in (aider, claude, cline, codex, continue_, crush, gemini, open_webui, opencode, pi, qwen)
]
UNKNOWN = ClientProfile("")
PROMPT_BYTES = 400  # how much of a system prompt is searched for `prompts`
TOOLS_BYTES = 4000  # how much of a request's tools is searched for `signs`

_SESSION_HEADERS = list(dict.fromkeys(name for profile in PROFILES for name in profile.session_headers))
_SIGNS = {json.dumps(sign)[:-1].encode(): profile for profile in PROFILES for sign in profile.signs}


@lru_cache(maxsize=64)
def recognise(user_agent: str, prompt: bytes) -> ClientProfile:
    """Returns the profile of the client that sends this User-Agent, or whose system prompt this is."""
    by_agent = [one for one in PROFILES if user_agent.lower().startswith(one.user_agents)]
    by_prompt = [one for one in PROFILES if any(words.encode() in prompt for words in one.prompts)]
    return (by_agent or by_prompt or [UNKNOWN])[0]


def by_signs(json_text: bytes) -> ClientProfile:
    """Returns the profile of the client with a sign at the start of a string in this JSON."""
    return next((profile for sign, profile in _SIGNS.items() if sign in json_text), UNKNOWN)


@lru_cache(maxsize=64)
def product_of(user_agent: str) -> str:
    """Names an unknown client. The official SDKs say "OpenAI/Python 3.1" or "AsyncAnthropic/Python 2.0"."""
    product = re.match(r"(?:async)?([a-z][a-z0-9_-]{0,30}(?:/[a-z]{2,10}\b)?)", user_agent.lower())
    return product[1].replace("/", "-") if product else "client"


def session_of(headers: Mapping[str, str]) -> str:
    """Returns the client's id for a conversation. Any script may send a known client's header for that."""
    return next(filter(None, map(headers.get, _SESSION_HEADERS)), "")
