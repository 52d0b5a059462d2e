"""Parses times as people type them, and formats them as the database keeps them."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from clawmini.errors import ClawminiError

Clock = Callable[[], datetime]

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]+) ?"
_DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_LONGEST = timedelta(days=36_500)


def system_clock() -> datetime:
    return datetime.now(UTC)


def iso(at: datetime) -> str:
    """Formats a time in UTC at a fixed width, so that the text sorts as the times do."""
    return at.astimezone(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def parse_duration(text: str) -> timedelta | None:
    """Parses `90s`, `1h30m` or `2 days`, up to a hundred years."""
    text = " ".join(text.lower().split())
    if len(text) > 100 or not re.fullmatch(f"(?:{_AMOUNT})+", text):
        return None
    amounts = re.findall(_AMOUNT, text)
    if any(unit not in _SECONDS for _, unit in amounts):
        return None
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in amounts)
    return timedelta(seconds=seconds) if seconds <= _LONGEST.total_seconds() else None


def parse_clock_time(text: str) -> time | None:
    """Parses `08:00`, `8:30pm` or `9 am`."""
    found = re.fullmatch(r"([0-9]{1,2})(?::([0-5][0-9])(?::([0-5][0-9]))?)? ?([ap]m)?", text.strip().lower())
    if not found or not (found[2] or found[4]):
        return None
    hour = int(found[1])
    if found[4]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if found[4] == "pm" else 0)
    return time(hour, int(found[2] or 0), int(found[3] or 0)) if hour < 24 else None


def parse_when(text: str, now: datetime, zone: tzinfo, *, ahead: bool, day_at: timedelta) -> datetime:
    """A duration or a bare clock time counts from now, forwards if `ahead` and else backwards.

    A day with no clock time means `day_at` on that day's clock.
    """
    words = " ".join(text.lower().split())
    sign = 1 if ahead else -1
    if words == "now":
        return now
    duration = parse_duration(words.removeprefix("in ") if ahead else words.removesuffix(" ago"))
    if duration is not None:
        return now + sign * duration
    today = now.astimezone(zone).date()
    if clock := parse_clock_time(words.removeprefix("at ")):
        days = (today, today + timedelta(days=sign))
        first, second = (datetime.combine(day, clock, zone).astimezone(UTC) for day in days)
        return first if (first > now) == ahead else second
    first_word, _, rest = words.partition(" ")
    try:
        if len(first_word) > 10 or re.search(r"(z|[+-][0-9:]+)$", rest):
            at = datetime.fromisoformat(words.upper())
        else:
            named = _DAYS_AHEAD.get(first_word)
            day = date.fromisoformat(first_word) if named is None else today + timedelta(days=named)
            if rest and not (clock := parse_clock_time(rest.removeprefix("at "))):
                raise ValueError
            at = datetime.combine(day, clock) if clock else datetime.combine(day, time()) + day_at
        return at.replace(tzinfo=at.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        day_word = "tomorrow" if ahead else "yesterday"
        raise ClawminiError(
            f"cannot read {text[:60]!r} as a time: try 2h, 14:30, {day_word}, or '2026-03-30 14:30'"
        ) from None
