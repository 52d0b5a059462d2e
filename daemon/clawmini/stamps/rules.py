"""Recognises a time that a text already holds: in a message, or copied into a reply.

A message that already gives its time gets no stamp. Only a date near its arrival counts, so that an old
log line that was pasted in still gets one. Only the start and the end of the text are searched.
"""

import re
from datetime import date

from clawmini.stamps.moment import Moment
from clawmini.times import MONTHS

_ENDS = 400  # characters searched at each end
_CHANNELS = (
    "BlueBubbles|Discord|Feishu|Google Chat|iMessage|IRC|LINE|Matrix|Mattermost|Microsoft Teams|"
    "Signal|Slack|SMS|Teams|Telegram|WebChat|WhatsApp|Zalo"
)
_DATE_AND_TIME = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(MONTHS, 1)}

_ENVELOPE = re.compile(rf"\[(?:{_CHANNELS}) [^\]\n]*{_DATE_AND_TIME}[^\]\n]*\]")
# A zone is required, since log lines often start with a time that has none.
_STAMP = re.compile(rf"\[(?:[A-Z][a-z]{{2}} )?{_DATE_AND_TIME}(?::\d\d)? ?[A-Z][A-Za-z0-9_/:+-]*\]")
_DEFAULT_STAMP = re.compile(
    r"\s*\[(?:[A-Z][a-z]{2} )?\d{4}-\d\d-\d\d \d\d:\d\d(?::\d\d)? [A-Z]{3,4}(?:[+-][\d:]+)?\]\s*"
)
_CLOSING = re.compile(r"Current time: .*|.*<system-reminder>(?P<inside>[^<]*)</system-reminder>")
_DATE = re.compile(
    r"(?P<iso>\d{4}-\d\d-\d\d)"
    rf"|(?P<month>{'|'.join(_MONTH_NUMBERS)})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{{4}})"
)


def tells_its_time(text: str, moment: Moment) -> bool:
    """Tells whether a message that arrived at `moment` already says when that was."""
    opening = text[:_ENDS].lstrip()
    if _ENVELOPE.match(opening):
        return True
    if (stamp := _STAMP.match(opening)) and _is_near(stamp[0], moment):
        return True
    last_line = text[-_ENDS:].rstrip().rpartition("\n")[2]
    closing = _CLOSING.fullmatch(last_line)
    told = closing and (closing["inside"] or last_line)
    return bool(told and re.search(r"\d:\d\d", told) and _is_near(told, moment))


def _is_near(text: str, moment: Moment) -> bool:
    found = _DATE.search(text)
    if not found:
        return False
    try:
        if found["iso"]:
            day = date.fromisoformat(found["iso"])
        else:
            day = date(int(found["year"]), _MONTH_NUMBERS[found["month"]], int(found["day"]))
    except ValueError:
        return False
    return abs((day - moment.local.date()).days) <= 1


def without_default_stamp(text: str) -> str:
    """Removes one stamp from the start of a reply. Stored keys are made with this, so it must not change."""
    found = _DEFAULT_STAMP.match(text[:120])
    return (text[found.end() :] or text) if found else text
