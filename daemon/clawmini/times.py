"""Provides the clock, the database's form of a time, and the names that times are written with."""

from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], datetime]

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip

# The place that each abbreviation most often means.
ABBREVIATIONS = {
    abbreviation: zone
    for zone, abbreviations in {
        "America/Halifax": "AST ADT", "America/New_York": "EST EDT", "America/Chicago": "CST CDT",
        "America/Denver": "MST MDT", "America/Los_Angeles": "PST PDT", "America/Anchorage": "AKST AKDT",
        "Pacific/Honolulu": "HST", "Europe/London": "BST", "Europe/Berlin": "CET CEST",
        "Europe/Athens": "EET EEST", "Europe/Moscow": "MSK", "Africa/Johannesburg": "SAST",
        "Asia/Kolkata": "IST", "Asia/Hong_Kong": "HKT", "Asia/Seoul": "KST", "Asia/Tokyo": "JST",
        "Australia/Perth": "AWST", "Australia/Adelaide": "ACST ACDT", "Australia/Sydney": "AEST AEDT",
        "Pacific/Auckland": "NZST NZDT",
    }.items()
    for abbreviation in abbreviations.split()
}  # fmt: skip


def system_clock() -> datetime:
    return datetime.now(UTC)


def iso(at: datetime) -> str:
    """Formats a time in UTC at a fixed width, so that the text sorts as the times do."""
    at = at.astimezone(UTC)
    return f"{at.date().isoformat()}T{at.time().isoformat('milliseconds')}Z"
