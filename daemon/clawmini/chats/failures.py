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
    r"context[ _](length|size|window|limit)|(prompt|input)[ _](is[ _])?too[ _]long|too many (input )?tokens"
    r"|exceeds the maximum number of tokens|maximum (allowed )?(prompt|input) length|input tokens exceed"
    r"|while limit is|max_new_tokens` must be|reduce the length of the messages|exceeded model token limit"
    r"|token count.{0,40} exceeds|max_prompt_tokens|exceeds max length|more than max tokens allowed"
    r"|range of input length|model_length"
)
_NEVER_FITS = re.compile(r"request too large|context_length_exceeded")  # unlike a 429 that waiting mends
_SETUP = re.compile(
    r"api.?key|credit balance|billing|quota|usage limit|location is not supported|is not enabled"
    r"|model.{0,80}(not found|not exist|is invalid)|(valid|unknown|unsupported) model"
)
_POLICY = re.compile(r"invalid_prompt|content.(filter|policy)|flagged")

Meaning = Literal[
    "too long",
    "must alternate",
    "passing",  # another try may work
    "refused",  # for what the chat says
    "final",  # for something that only the user can mend
    "unknown",  # the request was rejected, in words that are not known here
]


def meaning_of(status: int | None, headers: Mapping[str, str], error: str) -> Meaning:
    """Classes an error. Status 200 means a stream that broke or held one, and None that nothing came."""
    words, hint = error.lower(), headers.get("x-should-retry")
    if status == 413 or (_NEVER_FITS if status == 429 else _TOO_LONG).search(words):
        return "too long"
    if "must alternate" in words:  # the chat templates of Gemma and Mistral
        return "must alternate"
    if status in (200, 400, 403) and _POLICY.search(words):
        return "refused"
    may_pass = status is None or status in (200, 408, 409, 429) or status >= 500
    if hint == "true" or (may_pass and hint != "false"):
        return "passing"
    is_rejection = status and status >= 400 and status not in (401, 402, 404, 405, 407) and not may_pass
    return "unknown" if is_rejection and not _SETUP.search(words) else "final"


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
