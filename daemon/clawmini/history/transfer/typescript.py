"""Reads the `chat.jsonl` of the TypeScript clawmini."""

import hashlib
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, convert

from clawmini.errors import ClawminiError
from clawmini.formats.message import Message
from clawmini.formats.spans import dumps
from clawmini.history.database import storable
from clawmini.history.messages import stamp_place
from clawmini.history.transfer.lines import MessageLine, Time
from clawmini.stamps.moment import Moment, Zone

_ROLES: dict[str, Literal["user", "assistant"]] = {
    "user": "user",
    "agent": "assistant",
    "assistant": "assistant",
}
_KEPT_ROLES = ("system", "command", "log", "legacy_log", "tool", "policy", "status", "subagent_status")


class _Row(Struct, rename="camel"):
    role: str
    content: str
    id: str | int | None = None
    timestamp: Time | None = None
    display_role: str | None = None
    event: str | None = None

    def __post_init__(self) -> None:
        self.role = self.role.strip().lower()
        self.display_role = self.display_role and self.display_role.strip().lower()


class TypeScriptChat:
    def __init__(self, name: str, zone: Zone, now: datetime) -> None:
        self.name = name
        self._zone = zone
        self._now = now
        self._count = 0
        self._last_stamp: Moment | None = None

    def read(self, values: dict[str, Any]) -> MessageLine:
        row = convert(values, _Row)
        if row.role not in _ROLES and row.role not in _KEPT_ROLES:
            raise ClawminiError(f'unknown role "{row.role[:40]}"')
        if row.timestamp is None and any("time" in key.lower() and values[key] for key in values):
            raise ClawminiError('the time must be under "timestamp"')
        self._count += 1
        role: Literal["user", "assistant", "system"] = _ROLES.get(row.role) or "system"
        shown_as = _ROLES.get(row.display_role or "") if row.role == "system" else None
        directive: Literal["job", "chat"] = "job" if row.event == "cron" else "chat"
        moment = Moment.of(row.timestamp, self._zone, self._last_stamp) if row.timestamp else None
        said = Message.saying("user", storable(row.content))
        stamp_on = stamp_place(said, moment) if moment and "user" in (role, shown_as) else None
        self._last_stamp = moment if stamp_on else self._last_stamp
        identity = dumps([self.name, row.id or self._count, row.role, moment and moment.at, row.content])
        return MessageLine(
            id=self._count,
            chat=self.name,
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
            wire=dumps([values]).decode(),
        )
