"""Works out what format 1 left to each request, for its databases and its exports.

Conversations go on with the same bytes only while these give the results that they gave for format 1.
"""

import re

from clawmini.formats import FORMATS
from clawmini.formats.message import Part
from clawmini.history.database import storable
from clawmini.stamps.moment import Moment
from clawmini.stamps.rules import tells_its_time

# These read JSON as it is written, and Go's encoder escapes < > and some escape the apostrophe.
_ENV_OPENS = re.compile(rb"(?:<|\\u003[cC])env(?:>|\\u003[eE])")
_ENV_CLOSES = re.compile(rb"(?:<|\\u003[cC])\\?/env(?:>|\\u003[eE])")
_DATE_LINE = re.compile(rb"""(?<!\\)\\n[ ]*+Today(?:'|\\u0027)s date:(?:[^\\"]|\\[^n]){0,200}+(?=\\n)""")


def stamp_on(
    content: str,
    attachments: int,
    api: str | None,
    wire: str | None,
    at: str,
    zone: str,
    offset: int,
    name: str,
) -> str | None:
    """Finds the block that a person's message was stamped on: the last one that `content` came from."""
    if not content.strip():
        return "end" if attachments else None
    if tells_its_time(content, Moment(at, zone, offset, name)):
        return None
    texts = FORMATS[api].parse(wire[1:-1].encode()).texts if api and wire else ()
    blocks = [part for part in reversed(texts) if part.text.strip()] or [Part("text", content)]
    ending = content.rstrip()
    whole = (part for part in blocks if ending.endswith(storable(part.text).strip()))
    with_more = (part for part in blocks if ending.rpartition("\n\n")[2] in storable(part.text))
    return (next(whole, None) or next(with_more, blocks[0])).digest


def date_line(wire: str | None) -> str | None:
    """Finds the date line in the `<env>` block of a system prompt."""
    json, at = (wire or "")[1:-1].encode(), 0
    while (opens := _ENV_OPENS.search(json, at)) and (closes := _ENV_CLOSES.search(json, opens.end())):
        if line := _DATE_LINE.search(json, opens.end(), closes.start()):
            return f"{line.start()} {line.end()}"
        at = closes.end()
    return None


def evidence(api: str | None, wire: str | None) -> str | None:
    """Reads a reply's evidence, which tells two conversations apart that differ only in their signatures."""
    return FORMATS[api].parse(wire[1:-1].encode()).evidence if api and wire else None
