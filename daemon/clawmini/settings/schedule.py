"""Computes when a job is due, from a crontab line or an interval, within optional active hours."""

from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from clawmini.errors import ClawminiError
from clawmini.times import WEEKDAYS
from clawmini.typed_times import parse_clock_time, parse_duration

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAYS = {name[:3].lower(): day % 7 for day, name in enumerate(WEEKDAYS, 1)} | {
    str(n): n for n in range(8)
}
_TICK = timedelta(seconds=1)
_DAYS_TO_SEARCH = 1500


class ActiveHours(NamedTuple):
    start: time
    end: time

    def include(self, local: datetime) -> bool:
        if self.start < self.end:
            return self.start <= local.time() < self.end
        return local.time() >= self.start or local.time() < self.end


@dataclass(frozen=True)
class Schedule:
    rhythm: str | timedelta  # five cron fields, or an interval
    hours: ActiveHours | None
    zone: tzinfo

    def active(self, at: datetime) -> bool:
        return self.hours is None or self.hours.include(at.astimezone(self.zone))

    def next(self, last: datetime, after: datetime) -> datetime | None:
        """Returns the first due time later than both `last`, which sets an interval's rhythm, and `after`."""
        after = max(last, after)
        if isinstance(self.rhythm, str):
            return self._next_cron(self.rhythm, after)
        beat = last + (after - last) // self.rhythm * self.rhythm
        # A beat outside the active hours waits for them to open.
        if beat > last and (opening := self._when_active(beat)) > after:
            return opening
        return self._when_active(beat + self.rhythm)

    def _next_cron(self, fields: str, after: datetime) -> datetime | None:
        for _ in range(_DAYS_TO_SEARCH):
            # Started inside a repeated hour, cronsim can give a time that has passed.
            times = (at.astimezone(UTC) for at in CronSim(fields, after.astimezone(self.zone)))
            due = next((at for at in times if at > after), None)
            if due is None or self.active(due):
                return due
            after = max(due, self._when_active(due) - _TICK)
        return None

    def _when_active(self, at: datetime) -> datetime:
        if self.hours is None or self.active(at):
            return at
        today = at.astimezone(self.zone).date()
        days = (today, today + timedelta(days=1))
        openings = (datetime.combine(day, self.hours.start, self.zone).astimezone(UTC) for day in days)
        return next(opening for opening in openings if opening > at)


def parse_schedule(cron: str | None, every: str | None, hours: str | None, zone: tzinfo) -> Schedule:
    if (cron is None) == (every is None):
        raise ClawminiError('give either "cron" or "every"')
    rhythm = _parse_cron(cron) if cron is not None else _parse_interval(every or "")
    return Schedule(rhythm, None if hours is None else _parse_hours(hours), zone)


def _parse_cron(line: str) -> str:
    fields = _NICKNAMES.get(line.strip().lower(), " ".join(line.split()))
    try:
        if len(fields.split()) != 5:
            raise CronSimError("it needs five fields, or a name such as @daily")
        fields, _, weekdays = fields.rpartition(" ")
        fields += " " + ",".join(map(_unwrap, weekdays.split(",")))
        CronSim(fields, datetime(2000, 1, 1, tzinfo=UTC))
    except (CronSimError, ValueError) as error:
        raise ClawminiError(f'cannot read cron "{line[:60]}": {str(error).lower()}') from None
    return fields


def _unwrap(weekdays: str) -> str:
    """Rewrites a range that passes Saturday, such as SAT-SUN or 5-1, since cronsim counts Sunday as 0."""
    first, last = (_WEEKDAYS.get(day) for day in weekdays.lower().partition("-")[::2])
    if first is None or last is None or first <= last:
        return weekdays
    return ",".join(str(day % 7) for day in range(first, last + 8))


def _parse_interval(text: str) -> timedelta:
    interval = parse_duration(text)
    if interval is None or interval < _TICK:
        raise ClawminiError(f'cannot read every "{text[:60]}": give a second or more, such as "30m"')
    return interval


def _parse_hours(text: str) -> ActiveHours:
    first, _, second = text.replace("–", "-").replace("24:00", "00:00").partition("-")
    start, end = parse_clock_time(first), parse_clock_time(second)
    if start is None or end is None or (start == end and "24:00" not in text):
        raise ClawminiError(f'cannot read activeHours "{text[:60]}": give a range such as "08:00-23:00"')
    return ActiveHours(start, end)
