"""The plain records that every importer yields."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import Struct

from clawmini.formats.message import Json
from clawmini.formats.reply import Usage


class Chat(Struct, eq=False):
    client: str
    session: str  # as the client names it to the gateway
    api: str  # the wire format that its messages are written in
    provider: str
    title: str = ""  # can be set until the transcript ends
    project: str = ""
    parent_session: str | None = None  # of a subagent; empty if the file does not name it
    forked_from: str = ""  # a session
    forked_at: int = 0  # if it goes on from that one's messages whose ids are lower numbers, with no copy
    started: datetime | None = None


class Said(Struct, eq=False):
    """A message, as its client would send it."""

    chat: Chat
    id: str  # the same each time that the file is read
    parent: str | None  # the id of an earlier one
    at: datetime | None
    items: list[Json]
    # Of a reply:
    model: str = ""
    usage: Usage | None = None
    response_id: str = ""
    is_side: bool = False  # it is the summary of a compaction, of which only the usage counts
    # Of any message:
    only_text: str = ""  # if it has no more; then its items were made up, and need not be stored
    is_copy: bool = False  # of a message in another file, which has its true time
    is_unfinished: bool = False  # the client may still add to it


Transcript = Iterable[Said]


class Skipped(Struct):
    """What a reader has left out of a file."""

    lines: list[int] = []  # that are not JSON objects
    records: int = 0  # of unknown kinds


def time_of(value: object, per_second: int = 1) -> datetime | None:
    """Reads ISO 8601 with a zone, or Unix time. Anything else is an unknown time."""
    try:
        if isinstance(value, str):
            at = datetime.fromisoformat(value)
        elif isinstance(value, int | float):
            at = datetime.fromtimestamp(value / per_second, UTC)
        else:
            return None
    except (ValueError, OverflowError, OSError):
        return None
    return at if at.tzinfo and 2000 < at.year < 9999 else None
