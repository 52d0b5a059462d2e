"""Works out what a failed call means. Providers share no error codes, so this goes by their words."""

import random
import re
from collections.abc import Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Literal

RETRIES = 2
LONGEST_DELAY = 120.0  # as in OpenAI's SDK: asked to wait longer, it gives up
_LONGEST_BACKOFF = 8.0

_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|exceeds the maximum number of tokens|maximum (prompt|input) length|input too long"
    r"|input tokens exceed|while limit is|max_new_tokens` must be"
)
_NO_TOOLS = re.compile(
    r"(not|n't) support (tool|function)|support tool use|tool.{0,40}(not supported|unsupported|requires --)"
    r"|(unknown|unsupported|unrecognized) .{0,30}tools|function calling is not enabled"
)
_SETUP = re.compile(
    r"api.?key|credit balance|billing|quota|max_tokens|(unknown|unsupported) parameter"
    r"|model.{0,80}(not found|not exist|is invalid)|(valid|unknown|unsupported) model"
    r"|usage limit|location is not supported|is not enabled"
)
_POLICY = re.compile(r"invalid_prompt|content.(filter|policy)|flagged")

Meaning = Literal["too long", "no tools", "must alternate", "passing", "refused", "final"]


def meaning_of(status: int | None, headers: Mapping[str, str], error: str) -> Meaning:
    """Classes an error. Status 200 means a stream that broke or held one, and None that nothing came."""
    words, hint = error.lower(), headers.get("x-should-retry")
    if status == 413 or (status != 429 and _TOO_LONG.search(words)):
        return "too long"
    if _NO_TOOLS.search(words):
        return "no tools"
    if "must alternate" in words:  # the chat templates of Gemma and Mistral
        return "must alternate"
    if status in (200, 400, 403) and _POLICY.search(words):
        return "refused"
    if hint == "true" or (hint != "false" and (status in (None, 200, 408, 409, 429) or (status or 0) >= 500)):
        return "passing"
    return "refused" if status in (400, 422) and not _SETUP.search(words) else "final"


def delay(attempt: int, headers: Mapping[str, str], now: datetime) -> float:
    """Returns the seconds before another try: what the provider asks for, or else a backoff."""
    asked = _asked_delay(headers, now)
    return asked if asked > 0 else min(0.5 * 2.0**attempt, _LONGEST_BACKOFF) * random.uniform(0.75, 1)


def _asked_delay(headers: Mapping[str, str], now: datetime) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    try:
        return (parsedate_to_datetime(headers.get("retry-after", "")) - now).total_seconds()
    except (ValueError, TypeError):
        return 0
