"""Finds time zones by name, and the system's own."""

import os
import re
import time
import warnings
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from clawmini.errors import ClawminiError, suggest
from clawmini.stamps.moment import Zone

LOCALTIME = "/etc/localtime"


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def zone_name(typed: str) -> str:
    """Returns the zone database's spelling of a name."""
    name = _names().get(typed.strip().lower().replace(" ", "_"))
    if name is None and re.search(r"[+-]\s*\d", typed):
        raise ClawminiError(f'"{typed[:60]}" is an offset; name a place, such as "Asia/Shanghai"')
    if name is None:
        raise ClawminiError(f'unknown zone "{typed[:60]}"{suggest(typed, sorted(_names().values()))}')
    return name


def zone_for(name: str | None) -> Zone:
    """Returns the named zone, or else the one that the system has now."""
    if name:
        return Zone(name, ZoneInfo(name))
    try:
        found = os.stat(LOCALTIME)
        version = (found.st_ino, found.st_mtime_ns)
    except OSError:
        version = None
    return _system_zone(os.environ.get("TZ"), version)


@lru_cache(maxsize=1)
def _system_zone(variable: str | None, _version: object) -> Zone:
    import tzlocal

    time.tzset()
    try:
        with warnings.catch_warnings(action="ignore"):
            rules = tzlocal.reload_localzone()
        return Zone(str(rules), rules)
    except (LookupError, ValueError, OSError):
        # TZ can hold a rule in place of a name, such as JST-9. The C library knows what it means.
        from dateutil import tz

        return Zone(variable or time.tzname[0], tz.tzlocal())
