"""Reads the `chat.jsonl` of the TypeScript clawmini."""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import BinaryIO, Literal

from msgspec import MsgspecError, Struct, convert
from msgspec.structs import replace

from clawmini.formats.message import Message, as_str
from clawmini.formats.spans import dumps
from clawmini.history.database import storable
from clawmini.history.importers import streams
from clawmini.history.importers.records import Skipped
from clawmini.history.messages import stamp_place
from clawmini.history.transfer.lines import MessageLine, Time
from clawmini.history.transfer.reading import Lines, bad_line
from clawmini.stamps.moment import Moment, Zone

_Role = Literal["user", "assistant", "system"]

_ROLES: dict[str, Literal["user", "assistant"]] = {
    "user": "user",
    "agent": "assistant",
    "assistant": "assistant",
}
_KEPT_ROLES = ("system", "command", "log", "legacy_log", "tool", "policy", "status", "subagent_status")
_SIGNATURE = re.compile(rb'^[ \t]*+\{(?:[^{"\n]++|"(?:[^"\\\n]++|\\.)*+")*?"role"\s*:', re.MULTILINE)
_COMMAND = re.compile(r"/(new|stop|interrupt)(?:\s|$)")
_REPLIES_HAD_A_ROLE = datetime(2026, 3, 27, tzinfo=UTC)


class _Row(Struct, rename="camel"):
    role: str
    content: str
    id: str | int | None = None
    timestamp: Time | None = None
    display_role: str | None = None
    event: str | None = None
    subagent_id: str | None = None
    # Of a log row:
    source: str | None = None
    level: str | None = None
    command: object = None
    exit_code: int | None = None

    def __post_init__(self) -> None:
        self.role = self.role.strip().lower()
        self.display_role = self.display_role and self.display_role.strip().lower()

    @property
    def is_old_reply(self) -> bool:
        """Whether it is a reply from when those were log rows: the output of the agent's command."""
        is_old = self.command or (self.timestamp and self.timestamp < _REPLIES_HAD_A_ROLE)
        is_notice = self.source or self.exit_code or self.level in ("debug", "verbose")
        return bool(self.role in ("log", "legacy_log") and is_old and not is_notice and self.content.strip())


def recognises(head: bytes) -> bool:
    """Tells whether a line at a file's start is a row, which has its role outside any inner object."""
    return bool(_SIGNATURE.search(head))


class TypeScriptChat:
    def __init__(self, name: str, zone: Zone, now: datetime) -> None:
        self._name, self._zone, self._now = name, zone, now
        self._rows = self._ids = 0
        self._last_ids: dict[str, int] = {}  # by chat, as is the next
        self._last_stamps: dict[str, Moment] = {}

    def read(self, file: BinaryIO, skipped: Skipped) -> Lines:
        for number, values in streams.lines(file, skipped):
            if as_str(values.get("role")).strip().lower() not in (*_ROLES, *_KEPT_ROLES):
                skipped.records += 1
                continue
            try:
                row = convert(values, _Row)
                if row.timestamp is None and any("time" in key.lower() and values[key] for key in values):
                    raise ValueError('the time must be under "timestamp"')
                if row.timestamp and not 1000 < row.timestamp.year < 9999:
                    raise ValueError("its year is out of range")
                self._rows += 1
                yield from [(number, line) for line in self._lines(row, dumps([values]).decode())]
            except (ValueError, RecursionError, MsgspecError) as error:
                raise bad_line(number, str(error)) from None

    def _lines(self, row: _Row, wire: str) -> Iterator[MessageLine]:
        if row.role != "user" or not (command := _COMMAND.match(row.content)):
            yield self._line(
                row, _ROLES.get(row.role) or ("assistant" if row.is_old_reply else "system"), wire
            )
            return
        # No model saw the command, and after /new none saw what came before it.
        line = self._line(row, "system", wire)
        line.marks = ("cut",) if command[1] == "new" else ()
        yield line
        if command[1] != "stop" and (text := row.content[command.end() :].strip()):
            yield self._line(replace(row, content=text), "user", wire)

    def _line(self, row: _Row, role: _Role, wire: str) -> MessageLine:
        chat, shown_as = self._name, _ROLES.get(row.display_role or "") if row.role == "system" else None
        directive: Literal["job", "chat", "task"] = "job" if row.event == "cron" else "chat"
        if row.subagent_id:
            chat = f"{chat[:60]}.{re.sub(r'[^A-Za-z0-9_-]', '-', row.subagent_id)[:36]}"
            if role == "user":
                role, shown_as, directive = "system", "user", "task"
        moment = Moment.of(row.timestamp, self._zone, self._last_stamps.get(chat)) if row.timestamp else None
        said = Message.saying("user", storable(row.content))
        stamp_on = stamp_place(said, moment) if moment and "user" in (role, shown_as) else None
        if moment and stamp_on:
            self._last_stamps[chat] = moment
        identity = dumps([self._name, row.id or self._rows, row.role, moment and moment.at, row.content])
        self._ids += 1
        parent_id, self._last_ids[chat] = self._last_ids.get(chat), self._ids
        return MessageLine(
            id=self._ids,
            chat=chat,
            parent_id=parent_id,
            uid=hashlib.sha256(identity).hexdigest()[:24],
            kind="message" if role != "system" else directive if shown_as == "user" else "log",
            role=role,
            display_role=shown_as,
            created_at=row.timestamp,
            timezone=moment and moment.timezone,
            utc_offset=moment and moment.utc_offset,
            abbreviation=moment and moment.abbreviation,
            elapsed=moment and moment.elapsed,
            stored_at=self._now,
            stamp_on=stamp_on,
            content=said.text,
            wire=wire,
        )
