"""Works out what a failed call means, and what to try next. Providers share no error codes, only words."""

import random
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime
from itertools import dropwhile, takewhile
from typing import Literal, NamedTuple

from clawmini.chats import context
from clawmini.chats.assembly import Draft, Item, Setup
from clawmini.chats.quirks import Quirk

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
    r"api.?key|\baccount\b|credit balance|billing|quota|usage limit|location is not supported"
    r"|is not enabled|model.{0,80}(not found|not exist|is invalid)|(valid|unknown|unsupported) model"
)
_POLICY = re.compile(r"invalid_prompt|content.(filter|policy)|flagged")
_OUTAGE = re.compile(
    r"internal|server.?(had an )?error|try again|retry|busy|overload|capacity|unavailable|upstream"
    r"|time.?out|timed out|connect|rate.?limit|too many requests|resource|network|abort"
    r"|a web page|an empty reply|lost the reply|was silent|stopped before its end"  # clawmini's own words
)

Meaning = Literal["too long", "passing", "refused", "final"]


def meaning_of(status: int | None, headers: Mapping[str, str], error: str) -> Meaning:
    """Classes an error. Status 200 means a stream that broke or held one, and None that nothing came."""
    words, hint = error.lower(), headers.get("x-should-retry")
    if status == 413 or (_NEVER_FITS if status == 429 else _TOO_LONG).search(words):
        return "too long"
    if status in (200, 400, 403) and _POLICY.search(words) and not _SETUP.search(words):
        return "refused"
    may_pass = status is None or status in (200, 408, 409, 429) or status >= 500
    return "passing" if hint == "true" or (may_pass and hint != "false") else "final"


def is_unknown(status: int | None, error: str) -> bool:
    """Tells whether the request may be at fault in a way that is not known here.

    A 500 or an error inside a stream counts unless it speaks of an outage, since that is how servers report
    a chat template's error. "Too long" counts too, as this is asked only once no cut has helped.
    """
    words = error.lower()
    if (meaning := meaning_of(status, {}, error)) == "refused" or _SETUP.search(words):
        return False
    if meaning == "too long" or status in (400, 403, 406, 415, 422, 424):
        return True
    return status in (200, 500) and not _OUTAGE.search(words)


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


class Fallback(NamedTuple):
    """A request to try in place of one that was rejected for an unknown reason."""

    setup: Setup
    ids: list[int]
    is_cut: bool
    suspects: list[int]  # unanswered messages that it leaves out


def fallbacks(draft: Draft, opening_id: int) -> Iterator[Fallback]:
    """Lists what to try, each with and without tools. A message is the last thing to be left out.

    So one is blamed only if a request failed with nothing before it, and then passes without it.
    """
    ids, now = draft.ids, draft.setup
    waiting = unanswered(draft, opening_id)
    last = max([item.place for item in draft.items if item.role == "user"], default=0)
    most = waiting[0].place if waiting else last
    cuts = [0, *(min(most, context.to_keep(draft, share)) for share in (1 / 2, 1 / 8, 0))]
    suspects = tuple(item.row.id for item in waiting)
    ways = [*((cut, ()) for cut in cuts), (0, suspects[:1]), (0, suspects), (last, ())]
    setups = (now._replace(quirks=now.quirks - {Quirk.PLAIN}), now.having(Quirk.PLAIN))
    return (
        Fallback(setup, [one for one in ids[cut:] if one not in left_out], bool(cut), list(left_out))
        for cut, left_out in dict.fromkeys(ways)
        for setup in setups
        if cut or left_out or setup != now
    )


def unanswered(draft: Draft, opening_id: int) -> list[Item]:
    """Returns the messages just before a turn that got no reply, oldest first."""
    earlier = dropwhile(lambda item: item.row.id >= opening_id, reversed(draft.items))
    return list(takewhile(lambda item: item.role == "user", earlier))[::-1]
