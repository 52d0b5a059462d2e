"""Parses times as people type them, in English.

Every word must be understood, and a time with two readings is refused. That is why this is a small grammar of
its own: dateparser and parsedatetime answer with a wrong time where they understand only a part.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from clawmini.errors import ClawminiError
from clawmini.times import ABBREVIATIONS, MONTHS, WEEKDAYS

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_MONTH = 30 * _DAY  # only for order and limits: a month is counted on the calendar
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), _MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), _HOUR),
    **dict.fromkeys(("d", "day", "days"), _DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * _DAY),
    **dict.fromkeys(("mo", "month", "months"), _MONTH),
    **dict.fromkeys(("y", "year", "years"), 12 * _MONTH),
}
_NUMBERS = {
    "a": 1, "an": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7, "eight": 8,
    "nine": 9, "ten": 10, "eleven": 11, "twelve": 12, "fifteen": 15, "twenty": 20, "thirty": 30, "forty": 40,
}  # fmt: skip
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]++) ?(?:and (?=[0-9]))?"
_MONTHS_OR_MINUTES = r"[^A-Z]*\d ?M\b[^A-Z]*"  # to systemd, 6M is half a year
_DAYS = {"day before yesterday": -2, "yesterday": -1, "today": 0, "tomorrow": 1, "day after tomorrow": 2}
_STEPS = {"last": -1, "this": 0, "next": 1}
_WEEKDAYS = {name[:n].lower(): at for at, name in enumerate(WEEKDAYS) for n in (3, 9)}
_WEEKDAYS |= {"tues": 1, "thur": 3, "thurs": 3}
_MONTHS = {name[:n].lower(): at for at, name in enumerate(MONTHS, 1) for n in (3, 9)} | {"sept": 9}
_OFFSET = (
    r"(?:(?:utc|gmt) ?[+-]|\+|(?<= )-(?=[01]\d{3}|0\d:))\d\d?(?::?[0-5]\d)?"  # but 9:00-10:00 is a range
)
_ZONE = f"{_OFFSET}|utc|gmt|z|{'|'.join(ABBREVIATIONS).lower()}"
_CLOCK = (
    r"(?:at )?(noon|midday|midnight|\d\d?(?:[:.]\d\d){0,2} ?[ap]m|\d\d?:\d\d(?::\d\d)?)"
    r"|(?:at |^(?=\d\d? (?:o'clock|in the |at night|this |today|last night)))(\d\d?)(?: o'clock)?"
)
_DAY_WORDS = "|".join([*_WEEKDAYS, "weds|today|tonight|tonite|tomm?orr?ow|tmrw?|week(?:end|day)s?|fortnight"])
_HOUR_WORDS = "|".join(list(_NUMBERS)[2:])
# Words after a time that could be part of it, so that `split_when` cannot tell where it ends.
_MORE_TIME = (
    r"(?:and )?(?:\d+(?:[:/]\d|\.\d\d\b| ?[ap]\.?m\b|ish)|half past|quarter (?:past|to))|and \d"
    r"|(?:at|around|about|by|before|after|@) ?(?:\d|noon|midnight|lunch|dinner|half|quarter)"
    r"|(?:(?:on|in|by|before|after|the|this|coming|next|a) )*"
    rf"(?:{_DAY_WORDS}|(?:{'|'.join(_MONTHS)}) \d+|\d+(?:st|nd|rd|th|/\d+)|lunchtime|eod)\b"
    rf"|(?:ago|from|every|daily|after next|(?:next|last) (?:week|month|year)|at (?:{_HOUR_WORDS}))\b"
    rf"|(?:{_HOUR_WORDS}) (?:[ap]\.?m|o.clock)\b"
)
# The same after a day or a time of day only: a number, a zone or a part of the day.
_MORE_CLOCK = (
    r"\d|(?:[ecmp]t|eastern|central|mountain|pacific|(?:early|late) (?:morning|afternoon|evening|night))\b"
    r"|(?-i:[A-Z]{2,3}T|[A-Z][a-z]+(?:/[A-Z]\w+| time))\b"
)
_FURTHEST_WITHOUT_YEAR = timedelta(days=335)  # beyond this, the other year's date is under a month away


class _Part(NamedTuple):
    """A part of a day, in hours from that day's midnight."""

    start: int
    usual: int  # when a reminder comes
    end: int


_PARTS = {
    "morning": _Part(0, 9, 12),
    "afternoon": _Part(12, 15, 18),
    "evening": _Part(17, 18, 24),
    "night": _Part(18, 20, 29),
}


class AmbiguousTime(ClawminiError):
    """The words could mean more than one time, or name one that does not exist."""


def parse_duration(text: str) -> timedelta | None:
    """Parses a fixed length of time, such as `90s`, `1h30m` or `2 days`."""
    amounts = _amounts(_normalise(text))
    if not amounts or amounts[0][1] >= _MONTH or re.fullmatch(_MONTHS_OR_MINUTES, text):
        return None
    return timedelta(seconds=sum(count * unit for count, unit in amounts))


def parse_clock_time(text: str) -> time | None:
    """Parses `08:00`, `8:30pm`, `9 a.m.` or `noon`."""
    words = {"noon": "12pm", "midday": "12pm", "midnight": "12am"}.get(words := _normalise(text), words)
    found = re.fullmatch(r"([0-9]{1,2})(?:[:.]([0-5][0-9])(?::([0-5][0-9]))?)? ?([ap]m)?", words)
    if not found or not (":" in words or found[4]):
        return None
    hour = int(found[1])
    if found[4]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if found[4] == "pm" else 0)
    return time(hour, int(found[2] or 0), int(found[3] or 0)) if hour < 24 else None


def parse_when(text: str, now: datetime, zone: tzinfo, *, ahead: bool, end: bool = False) -> datetime:
    """Returns the instant that `text` names. "friday" is the next one if `ahead`, and else the last.

    A span, such as a day or "last week", gives its start. With `end` it gives its end, and with `ahead`
    the hour at which a reminder comes.
    """
    try:
        if re.fullmatch(_MONTHS_OR_MINUTES, text):
            raise AmbiguousTime("write m for minutes, or mo for months")
        return _Reader(now.astimezone(zone), zone, ahead, end).read(_normalise(text)).astimezone(UTC)
    except AmbiguousTime as error:
        raise AmbiguousTime(f"cannot read {text[:60]!r} as one time: {error}") from None
    except (ValueError, OverflowError, LookupError):
        examples = "20m, 17:30, 'monday 9am'" if ahead else "2h, 14:30, yesterday, 'last week'"
        raise ClawminiError(
            f"cannot read {text[:60]!r} as a time: try {examples} or '2026-03-30 14:30'"
        ) from None


def split_when(words: list[str], now: datetime, zone: tzinfo) -> tuple[str, str]:
    """Splits unquoted words, such as `tomorrow 17:00 call back`, into a time and the text after it."""
    for length in range(min(len(words) - 1, 10), 0, -1):
        when, text = " ".join(words[:length]), " ".join(words[length:])
        try:
            parse_when(when, now, zone, ahead=True)
        except AmbiguousTime:
            break
        except ClawminiError:
            continue
        is_duration = parse_duration(when.removeprefix("in ")) is not None
        more = _MORE_TIME if is_duration else f"{_MORE_TIME}|{_MORE_CLOCK}"
        if len(words) - length > 1 and re.match(more, text, re.IGNORECASE):
            raise ClawminiError(f"cannot tell if the time ends after {when!r}: put quotes around the text")
        break
    return when, text


def _normalise(text: str) -> str:
    words = " ".join(text.lower().replace(",", " ").replace("’", "'").split())
    words = re.sub(r"(?<![a-z])([ap])\. ?m\b", r"\1m", words)
    return re.sub(r"(?<=[a-z])\.(?= |$)", "", words) if len(words) <= 100 else ""


def _amounts(words: str) -> list[tuple[float, int]]:
    """Parses a duration of up to a hundred years into counts and their units' seconds, largest first."""
    words = re.sub(r"\b(?:a )?quarter (?:of an )?hour", "0.25 hour", words)
    words = " ".join(str(_NUMBERS.get(word, word)) for word in words.split())
    words = re.sub(r"(\d+)( [a-z]+)? and 1 half", r"\1.5\2", words)
    words = re.sub(r"^(?:half 1|1 half|half) ", "0.5 ", words)
    if not re.fullmatch(f"(?:{_AMOUNT})+", words):
        return []
    amounts = [(float(count), _UNITS.get(unit, 0)) for count, unit in re.findall(_AMOUNT, words)]
    units = [unit for _, unit in amounts]
    in_order = 0 not in units and units == sorted(units, reverse=True)
    return amounts if in_order and sum(count * unit for count, unit in amounts) <= 36_500 * _DAY else []


def _add_months(day: date, months: int) -> date:
    if not months:
        return day
    from dateutil.relativedelta import relativedelta

    return day + relativedelta(months=months)


def _take(pattern: str, words: str) -> tuple[re.Match[str] | None, str]:
    """Finds whole words by a pattern, and returns them and the other words."""
    found = re.search(rf"(?<!\S)(?:{pattern})(?!\S)", words)
    return found, " ".join((words[: found.start()] + words[found.end() :] if found else words).split())


class _Days(NamedTuple):
    """A day, or a span of days."""

    first: date
    after: date | None = None  # the day after the last, if there are several
    repeats: int = 0  # days between possible meanings: 7 for "friday", 1 for "9am", 0 for a date


class _Reader:
    """Reads normalised words. What it does not understand raises ValueError or LookupError."""

    def __init__(self, now: datetime, zone: tzinfo, ahead: bool, end: bool) -> None:
        self._now, self._zone, self._ahead, self._end = now.astimezone(UTC), zone, ahead, end
        self._local, self._today, self._sign = now, now.date(), 1 if ahead else -1

    def read(self, words: str) -> datetime:
        if words == "now":
            return self._now
        # The most common forms come first: compiling the patterns for the others takes milliseconds.
        if words in _DAYS:
            return self._resolve(_Days(self._today + timedelta(_DAYS[words])))
        if len(words) == 10 and words[4] == words[7] == "-":
            return self._resolve(_Days(date.fromisoformat(words)))
        if ":" in words and parse_clock_time(words):
            return self._resolve(_Days(self._today, repeats=1), words)
        if shift := self._shift(words):
            day, seconds = shift
            start = self._now if day == self._today else datetime.combine(day, self._local.time(), self._zone)
            return start.astimezone(UTC) + timedelta(seconds=seconds)
        if (found := re.search(r" (\d\d:\d\d)-(\d\d(?::\d\d)?)$", words)) and found[1] < found[2]:
            raise AmbiguousTime(f"give one end of the range, or write a zone as in '{found[1]} UTC-4'")
        if re.match(r"\d{4}[-\dw]{4,6}[t ]\d\d:?\d\d", words):
            with suppress(ValueError):
                at = datetime.fromisoformat(words.upper())
                return at if at.tzinfo else self._instant([at], None)
        if re.match(r"\d\d?/\d", words):
            raise AmbiguousTime("write the month's name, as in 'Jan 5'")
        if words.isdigit() and len(words) < 3:
            raise AmbiguousTime(f"write {words}am, {words}pm or {words}:00, or give a unit, as in {words}m")
        return self._day_and_time(words)

    def _shift(self, words: str) -> tuple[date, float] | None:
        """Reads a duration from now as a day and more seconds. Whole days keep the time on the clock."""
        around = r"^in | (?:from now|later)$" if self._ahead else r"^(?:the )?(?:last|past) (?=\d)| ago$"
        months, days, seconds = 0.0, 0.0, 0.0
        amounts = _amounts(re.sub(around, "", words))
        for count, unit in amounts:
            if unit >= _MONTH:
                months += count * unit / _MONTH
            elif unit >= _DAY and count.is_integer():
                days += count * unit / _DAY
            else:
                seconds += count * unit
        if not amounts or not months.is_integer():
            return None
        day = _add_months(self._today, self._sign * int(months)) + timedelta(self._sign * days)
        return day, self._sign * seconds

    def _day_and_time(self, words: str) -> datetime:
        is_still_night = self._local.hour < _PARTS["night"].end - 24
        tonight = "at night" if is_still_night else "today night"
        words = words.replace("tonight", tonight).replace("last night", "yesterday night")
        words = re.sub(rf"\bthis (?={'|'.join(_PARTS)})", "today ", words)
        named = re.search(rf"(?:(?<=:\d\d)|(?<=[ap]m)|(?<=noon)|(?<=midnight)) ?({_ZONE})(?!\S)", words)
        clock, words = _take(_CLOCK, words.replace(named[0], "", 1) if named else words)
        found, words = _take(rf"(?:in the |at )?({'|'.join(_PARTS)})", words)
        part = _PARTS[found[1]] if found else None
        days = self._days(words) if words else _Days(self._today, repeats=1)
        if (days.after and (clock or part)) or (named and not clock) or not (words or clock or part):
            raise ValueError
        return self._resolve(days, clock and (clock[1] or clock[2]), part, named and named[1])

    def _resolve(
        self, days: _Days, clock: str | None = None, part: _Part | None = None, zone: str | None = None
    ) -> datetime:
        """Returns the instant that some days, a time of day, a part of the day and a zone name together."""
        if days.repeats == 1:  # the night can be yesterday's, and another zone can be in another day
            starts = [days.first + timedelta(step) for step in range(-2, 3)]
        else:
            starts = [days.first, days.first + timedelta(self._sign * days.repeats)]
        midnights = [datetime.combine(day, time()) for day in dict.fromkeys(starts)]
        if clock:
            since_midnight = self._clock(clock, part, has_day=days.repeats != 1)
            return self._instant([day + since_midnight for day in midnights], zone)
        if self._ahead and days.first == self._today and days.repeats == 7 and not part:
            del midnights[0]  # "monday", said on a Monday
        part = part or _Part(0, 9, 24 * (days.after - days.first).days if days.after else 24)
        hour = part.usual if self._ahead else part.start
        chosen = self._nearest(
            [(day + timedelta(hours=hour)).replace(tzinfo=self._zone) for day in midnights]
        )
        return chosen + timedelta(hours=part.end - hour) if self._end else chosen

    def _clock(self, words: str, part: _Part | None, *, has_day: bool) -> timedelta:
        """Reads a time of day. A part of the day tells am from pm, and a night goes on past midnight."""
        clock = time(int(words)) if words.isdigit() else parse_clock_time(words)
        if clock is None:
            raise ValueError
        hours = [clock.hour]
        if part:
            either = 1 <= clock.hour <= 12 and words[-1].isdigit()
            hours = [
                hour
                for hour in range(part.start, part.end)
                if (hour - clock.hour) % (12 if either else 24) == 0
            ]
            if not hours or (either and hours == [0] and not clock.minute):  # "12 in the morning"
                raise AmbiguousTime("that hour is not in that part of the day; write it as in 'tomorrow 7am'")
        elif words.isdigit() and 1 <= clock.hour <= 12:
            raise AmbiguousTime(f"write {words}am or {words}pm")
        elif words == "midnight" and has_day:
            raise AmbiguousTime("write 00:00 for the day's start, or 23:59 for its end")
        return timedelta(hours=hours[0], minutes=clock.minute, seconds=clock.second)

    def _instant(self, times: list[datetime], named: str | None) -> datetime:
        """Picks the nearest of some clock times, in the named zone or our own. It must occur exactly once."""
        zones = [self._zone]
        abbreviation = named.upper() if named and named.upper() in ABBREVIATIONS else None
        if abbreviation:
            zones.append(ZoneInfo(ABBREVIATIONS[abbreviation]))
        elif named:
            offset = re.search(r"([+-])(\d\d??):?(\d\d)?$", named) or ("", "+", "0", "")
            zones = [
                timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
            ]
        for zone in zones:
            readings = [at.replace(tzinfo=zone, fold=fold) for at in times for fold in (0, 1)]
            chosen = self._nearest(readings, is_open=len(times) > 1)
            twins = [chosen, chosen.replace(fold=1 - chosen.fold)]
            if chosen.astimezone(UTC).astimezone(zone).time() != chosen.time():
                raise AmbiguousTime(f"the clocks skip {chosen:%H:%M} that night; give a time such as 04:00")
            if abbreviation:
                if matching := [at for at in twins if at.tzname() == abbreviation]:
                    return matching[0]
            elif chosen.utcoffset() != twins[1].utcoffset() and (
                len(times) == 1 or self._is_in_direction(twins[1])
            ):
                offsets = " or ".join(f"'{at:%H:%M %z}'" for at in twins)
                raise AmbiguousTime(f"that time occurs twice, as the clocks go back; write {offsets}")
            else:
                return chosen
        raise AmbiguousTime(f"{abbreviation} is not in use on that day; write '{chosen:%H:%M %Z}'")

    def _nearest(self, readings: list[datetime], *, is_open: bool = True) -> datetime:
        """Returns the time nearest to now in the direction we look, or the only one if there is no choice."""
        if not is_open or len(readings) == 1:
            return readings[0]
        return min(filter(self._is_in_direction, readings), key=lambda at: abs(at - self._now))

    def _is_in_direction(self, at: datetime) -> bool:
        return (at > self._now) == self._ahead

    def _days(self, words: str) -> _Days:
        words = re.sub(r"^on |\b(?:the|of) ", "", words)
        if words in _DAYS:
            return _Days(self._today + timedelta(_DAYS[words]))
        if not _amounts(words) and (shift := self._shift(words)) and not shift[1]:  # needs "in" or "ago"
            return _Days(shift[0])
        words = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", words)
        found, words = _take(f"(?:on )?({'|'.join(_WEEKDAYS)})", words)
        if not found:
            return self._period(words) or self._date(words)
        weekday = _WEEKDAYS[found[1]]
        ahead, back = (weekday - self._today.weekday()) % 7, (self._today.weekday() - weekday) % 7
        if words == "" or (words == "this" and self._ahead):
            return _Days(self._today + timedelta(ahead if self._ahead else -back), repeats=0 if words else 7)
        if words in _STEPS and found.start():
            days = {"last": -(back or 7), "this": weekday - self._today.weekday(), "next": ahead or 7}
            return _Days(self._today + timedelta(days[words]))
        if (
            words.endswith(" week")
            and found[0] + " week" not in found.string
            and (week := self._period(words))
        ):
            return _Days(week.first + timedelta(weekday))
        day = self._date(words)
        if day.after:
            raise ValueError
        if day.first.weekday() != weekday:
            raise AmbiguousTime(f"{day.first} is a {WEEKDAYS[day.first.weekday()]}; leave the weekday out")
        return day

    def _period(self, words: str) -> _Days | None:
        """Reads "last week" and the like. A week starts on Monday."""
        step, _, unit = words.partition(" ")
        if step not in _STEPS:
            return None
        if unit == "week":
            first = self._today + timedelta(7 * _STEPS[step] - self._today.weekday())
            return _Days(first, first + timedelta(7))
        months = {"month": 1, "year": 12}[unit]
        first = self._today.replace(month=self._today.month if months == 1 else 1, day=1)
        return _Days(
            _add_months(first, months * _STEPS[step]), _add_months(first, months * (_STEPS[step] + 1))
        )

    def _date(self, words: str) -> _Days:
        """Reads a date in ISO's order or with its month's name, or a whole month."""
        if found := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", words):
            return _Days(date(*map(int, found.groups())))
        found = re.fullmatch(r"(?:in |(\d\d?) )?([a-z]+)(?(1)|(?: (\d\d?))?)(?: (\d{4}))?", words)
        if not found:
            first = date.fromisoformat(words.upper())
            return _Days(first, first + timedelta(7) if re.search(r"w\d\d$", words) else None)
        day, month = found[1] or found[3], _MONTHS[found[2]]
        first = date(int(found[4] or self._today.year), month, int(day or 1))
        if not found[4]:
            if (first - self._today).days * self._sign < 0:
                first = first.replace(year=first.year + self._sign)
            if abs(first - self._today) > _FURTHEST_WITHOUT_YEAR:
                raise AmbiguousTime(f"add the year, as in '{words} {self._today.year}'")
        return _Days(first, None if day else _add_months(first, 1))
