"""Stamps a request and records its call, in the transaction that stores its messages."""

from collections.abc import Sequence

from msgspec import Struct
from xxhash import xxh3_64_digest

from clawmini.history import calls, chats
from clawmini.history.database import Record, storable
from clawmini.history.layouts import shared_start
from clawmini.history.messages import Row
from clawmini.history.store import Store
from clawmini.providers import stamping
from clawmini.providers.stamping import Stamped
from clawmini.settings.values import Provider
from clawmini.wire.entry import DIGEST_BYTES
from clawmini.wire.request import Request


class Plan(Struct):
    """A request whose messages are all stored."""

    call_id: int  # the next one, which its new messages name
    chat_id: int
    request: Request
    rows: list[Row]  # one for each of its messages
    last_id: int | None  # the message that it answers
    side: bool = False
    held: Sequence[Row] = ()  # earlier messages that the provider keeps itself
    dated: bool = False  # their stamps show the date
    digest: bytes = bytes(8)  # tells a retry from a new request


class Call(Struct):
    id: int
    provider: Provider
    plan: Plan
    style: str
    stamped: Stamped


def open_call(
    store: Store, provider: Provider, plan: Plan, style: str, now: str, earlier: Stamped = stamping.NOTHING
) -> Call:
    """The style is on record before the request leaves, so a reply lost in a crash is still known as ours."""
    db, request = store.db, plan.request
    stamped = stamping.stamp(request, plan.rows, style, dated=plan.dated, earlier=earlier)
    system = request.system_length
    ids = [row.id for row in plan.rows]
    if plan.held:
        ids[system:system] = [row.id for row in plan.held]
    fingerprints = request.outline.fingerprints[system * DIGEST_BYTES :]
    previous = None if plan.side else calls.last_in(db, plan.chat_id)
    base_id, layout = store.layouts.plan(plan.call_id, ids, previous["id"] if previous else None)
    start = calls.Start(
        id=plan.call_id,
        chat_id=plan.chat_id,
        provider=provider.name,
        model=storable(request.options.model),
        api=request.wire.name,
        style=style,
        undated=int(stamped.undated),
        side=int(plan.side),
        started_at=now,
        cache_break=None,
        last_id=plan.last_id,
        base_id=base_id,
        layout=layout,
        length=len(ids) - system,
        request_digest=plan.digest,
        system_digest=stamping.system_digest(request, undated=stamped.undated),
        tools_digest=request.tools_digest,
        messages_digest=xxh3_64_digest(fingerprints),
    )
    if previous:
        start.cache_break = _setup_change(previous, start)
        if not start.cache_break and not plan.held and not _extends(previous, fingerprints):
            before = store.layouts.of(previous["id"]).ids
            start.cache_break = _message_change(before[len(before) - previous["length"] :], ids[system:])
    calls.start(db, start)
    chats.touch(db, plan.chat_id, now)
    return Call(plan.call_id, provider, plan, style, stamped)


_SETUP = {
    "provider": "the model changed",
    "model": "the model changed",
    "style": "the style changed",
    "tools_digest": "the tools changed",
    "system_digest": "the system prompt changed",
}


def _setup_change(previous: Record, start: calls.Start) -> str | None:
    for column, why in _SETUP.items():
        if previous[column] != getattr(start, column):
            return why
    return None


def _extends(previous: Record, fingerprints: bytearray) -> bool:
    start = fingerprints[: previous["length"] * DIGEST_BYTES]
    return bool(xxh3_64_digest(start) == previous["messages_digest"])


def _message_change(before: list[int], after: list[int]) -> str:
    if after and after[0] in before[1:]:
        return "the context was cut"
    if shared_start(before, after) == len(before) - 1:
        return "the last message was replaced"
    return "an earlier message changed"
