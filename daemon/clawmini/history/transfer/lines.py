"""The lines of an export. Their fields are the tables' columns, with ids that count only within the file."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

Time = Annotated[datetime, Meta(tz=True)]
Id = Annotated[int, Meta(ge=1, lt=2**53)]
Count = Annotated[int, Meta(ge=0, lt=2**53)]
Flag = Literal[0, 1]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
Name = Annotated[str, Meta(min_length=1, max_length=500)]


class _Line(Struct, tag_field="type", kw_only=True, forbid_unknown_fields=True):
    pass


class Header(_Line, tag="clawmini"):
    format: int


class ChatLine(_Line, tag="chat"):
    name: Name
    active_at: Time
    client: str | None = None
    session: str | None = None
    project: str | None = None
    parent_session: str | None = None


class MessageLine(_Line, tag="message", kw_only=True):
    id: Id
    chat: Name
    uid: Name
    parent_id: Id | None = None
    call_id: Id | None = None
    kind: Literal["message", "job", "reminder", "chat", "task", "result", "context", "prompt", "tools", "log"]
    role: Literal["user", "assistant", "system", "tool"]
    display_role: str | None = None
    created_at: Time | None = None
    timezone: str | None = None
    utc_offset: Annotated[int, Meta(gt=-86_400, lt=86_400)] | None = None
    abbreviation: str | None = None
    elapsed: Count | None = None
    stored_at: Time
    style: str | None = None
    undated: Flag = 0
    partial: Flag = 0
    key: Digest | None = None
    chain: Digest | None = None
    evidence: str | None = None
    stamp_on: str | None = None
    date_line: Annotated[str, Meta(pattern=r"^[0-9]{1,9} [0-9]{1,9}\Z")] | None = None
    attachments: Count = 0
    api: str | None = None
    tool_calls: str | None = None
    content: str
    wire: str | None = None
    marks: tuple[Literal["refused", "unanswered", "quiet", "cut"], ...] = ()


class CallLine(_Line, tag="call", kw_only=True):
    id: Id
    chat: Name
    uid: Name
    provider: str
    model: str
    api: str
    style: str
    undated: Flag
    side: Flag
    started_at: Time
    outcome: Literal["ok", "failed", "cut", "cancelled", "interrupted", "pending"]
    status: Count | None = None
    first_token_ms: float | None = None
    duration_ms: float | None = None
    input_tokens: Count | None = None
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    cache_write_1h_tokens: Count | None = None
    output_tokens: Count | None = None
    stop_reason: str | None = None
    cache_break: str | None = None
    response_id: str | None = None
    last_id: Id | None = None
    reply_id: Id | None = None
    base_id: Id | None = None
    length: Count
    request_digest: Digest
    system_digest: Digest
    tools_digest: Digest
    messages_digest: Digest
    error: str | None = None
    layout: str
    versions: Annotated[str, Meta(pattern=r"^[0-9a-f]*\Z")] | None = None


class End(_Line, tag="end"):
    """Shows that an export is whole. Formats 1 and 2 have none."""


Line = Header | ChatLine | MessageLine | CallLine | End
IN_HEX = ("key", "chain", "versions", "request_digest", "system_digest", "tools_digest", "messages_digest")
