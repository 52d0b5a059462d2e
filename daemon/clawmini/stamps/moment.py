"""Records when a message arrived, with its UTC offset, so that its stamp never needs the zone database."""

from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

from clawmini.times import iso

# Abbreviations are ambiguous (CST is also China's and Cuba's), so each is used only at this UTC offset.
_PLAIN_ABBREVIATIONS = {
    "UTC": 0, "AST": -4, "ADT": -3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6,
    "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10, "HDT": -9,
}  # fmt: skip


@lru_cache(maxsize=1)  # called for each field of a stamp
def _local(at: str, utc_offset: int) -> datetime:
    return datetime.fromisoformat(at).astimezone(timezone(timedelta(seconds=utc_offset)))


class Zone(NamedTuple):
    name: str
    rules: tzinfo


class Moment(NamedTuple):
    """Everything that a stamp can show."""

    at: str  # ISO 8601, UTC
    timezone: str
    utc_offset: int  # seconds
    abbreviation: str
    elapsed: int = 0  # seconds since the previous stamped message

    @classmethod
    def of(cls, at: datetime, zone: Zone, previous: "Moment | None" = None) -> "Moment":
        local = at.astimezone(zone.rules)
        offset = int(ahead.total_seconds()) if (ahead := local.utcoffset()) else 0
        moment = cls(iso(at), zone.name, offset, local.tzname() or "")
        return moment.after(previous) if previous else moment

    def after(self, previous: "Moment | None") -> "Moment":
        """Returns this moment with `elapsed` counted from `previous`."""
        if previous is None:
            return self
        return Moment(*self[:-1], max(0, int((self.instant - previous.instant).total_seconds())))

    @property
    def instant(self) -> datetime:
        return datetime.fromisoformat(self.at)

    @property
    def local(self) -> datetime:
        return _local(self.at, self.utc_offset)

    @property
    def zone_label(self) -> str:
        """The zone as a stamp shows it: a well-known abbreviation, or else an offset from GMT."""
        if _PLAIN_ABBREVIATIONS.get(self.abbreviation) == self.utc_offset / 3600:
            return self.abbreviation
        if not self.utc_offset:
            return "GMT"
        hours, minutes = divmod(abs(self.utc_offset) // 60, 60)
        return f"GMT{'+' if self.utc_offset > 0 else '-'}{hours}" + (f":{minutes:02}" if minutes else "")
