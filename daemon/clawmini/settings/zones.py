"""Finds time zones: by name, from the TZ variable, and the system's own."""

import io
import os
import re
import warnings
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from clawmini.errors import ClawminiError, suggest
from clawmini.stamps.moment import Zone
from clawmini.times import ABBREVIATIONS

LOCALTIME = "/etc/localtime"
# The zone database has these as fixed offsets, but people who type them mean a place with summer time.
_WINTER_ONLY = ("EST", "MST")
# A zone file with no past changes, only a rule at its end: RFC 8536, with the 32-bit and 64-bit parts alike.
_RULE_FILE = (b"TZif2" + bytes(31) + b"\0\0\0\1" * 2 + bytes(7)) * 2 + b"\n%b\n"


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() if name not in _WINTER_ONLY}


def zone_name(typed: str) -> str:
    """Returns the zone database's spelling of a name."""
    if name := _names().get(typed.strip().lower().replace(" ", "_")):
        return name
    if re.search(r"[+-]\s*\d", typed):
        raise ClawminiError(f'"{typed[:60]}" is an offset; name a place, such as "Asia/Shanghai"')
    if place := ABBREVIATIONS.get(typed.strip().upper()):
        raise ClawminiError(f'"{typed.strip()}" is an abbreviation; name a place, such as "{place}"')
    places = sorted(name for name in _names().values() if "/" in name)
    raise ClawminiError(f'unknown zone "{typed[:60]}"{suggest(typed, [*places, "UTC"])}')


def zone_for(name: str | None, variable: str | None = None) -> Zone:
    """Returns the named zone, else that of TZ, else the system's. `variable` stands in for our own TZ."""
    if name:
        return Zone(name, ZoneInfo(name))
    if zone := _zone_of_variable(os.environ.get("TZ", "") if variable is None else variable):
        return zone
    try:
        found = os.stat(LOCALTIME)
    except OSError:
        return _system_zone(None)
    return _system_zone((found.st_ino, found.st_mtime_ns))


def variable_problem(variable: str) -> str | None:
    """Says why a value of TZ is not used, if it is set and names no zone."""
    if variable.removeprefix(":") in ("", LOCALTIME) or _zone_of_variable(variable):
        return None
    try:
        return f'TZ: write "{variable}" as "{zone_name(variable)}"'
    except ClawminiError as error:
        return f"TZ: {error}"


@lru_cache(maxsize=2)
def _zone_of_variable(variable: str) -> Zone | None:
    """Reads TZ as a name, a file or a POSIX rule such as JST-9. The C library takes anything else for UTC."""
    name = variable.removeprefix(":")
    if name in ("", LOCALTIME):
        return None
    try:
        if os.path.isabs(name):
            with open(name, "rb") as file:
                return Zone(name.rpartition("zoneinfo/")[2], ZoneInfo.from_file(file))
        try:
            return Zone(name, ZoneInfo(name))
        except LookupError:
            is_rule = re.match(r"([A-Za-z]{3,}|<[\w+-]+>)[+-]?\d", name)
            return Zone(name, ZoneInfo.from_file(io.BytesIO(_RULE_FILE % name.encode()))) if is_rule else None
    except (ValueError, OSError):
        return None


@lru_cache(maxsize=1)
def _system_zone(_version: object) -> Zone:
    import tzlocal

    variable = os.environ.pop("TZ", None)  # tzlocal would read it first
    try:
        with warnings.catch_warnings(action="ignore"):
            rules = tzlocal.reload_localzone()
    except (LookupError, ValueError, OSError):  # the system's files name the zone in ways that disagree
        from dateutil import tz

        return Zone("local", tz.gettz(LOCALTIME) or tz.UTC)
    finally:
        if variable is not None:
            os.environ["TZ"] = variable
    return Zone(str(rules), rules)
