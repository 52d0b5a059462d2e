"""Codex's rollouts, which hold the items that it sends, with events that say more about them."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import BinaryIO

from clawmini.formats import FORMATS
from clawmini.formats.message import Json, as_count, as_dict, as_dicts, as_str
from clawmini.formats.reply import Usage
from clawmini.history.importers import streams
from clawmini.history.importers.records import Chat, Said, Skipped, Transcript, time_of

SIGNATURE = re.compile(rb'"type"\s*:\s*"session_meta"')

_WIRE = FORMATS["openai-responses"]
_BOOKKEEPING = ("world_state", "inter_agent_communication_metadata")
_COUNTS = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
_COPYING_PAUSE = timedelta(seconds=1)


def read(file: BinaryIO, skipped: Skipped) -> Iterator[Transcript]:
    yield _Rollout().read(file, skipped)


class _Rollout:
    def __init__(self) -> None:
        self._chat = Chat("codex", "", _WIRE.name, "openai")
        self._id, self._model = "", ""
        self._at: datetime | None = None
        self._last: str | None = None
        self._held: list[Said] = []  # since the start of the last reply, whose usage comes later
        self._reply: Said | None = None  # that one, until it has its usage
        self._user_item: Json = {}  # the latest, which was typed only if an event says so
        self._from_event: Said | None = None  # a typed message whose item has not come yet
        self._total: object = None
        self._is_copying = False  # a fork or subagent opens with its parent's records, at the time of copying

    def read(self, file: BinaryIO, skipped: Skipped) -> Iterator[Said]:
        ordinals = set()
        for number, record in streams.lines(file, skipped):
            kind, payload = record.get("type"), as_dict(record.get("payload"))
            at = time_of(record.get("timestamp"))
            ordinal = as_count(record.get("ordinal"))
            is_unique = ordinal is not None and ordinal not in ordinals
            self._id = str(ordinal) if is_unique else f"{record.get('timestamp')} {number}"
            ordinals.add(ordinal)
            if kind == "event_msg" and payload.get("type") in ("task_started", "task_complete"):
                yield from self._release() if self._is_copying else ()
                self._is_copying &= not _is_later(as_str(payload.get("turn_id")), self._chat.session)
            if self._is_copying and at and self._at and at - self._at > _COPYING_PAUSE:
                self._is_copying = False  # and the turn that is held is its own
            self._at = at
            if kind == "session_meta":
                self._on_meta(payload)
            elif kind == "turn_context":
                self._model = as_str(payload.get("model")) or self._model
            elif kind == "response_item":
                yield from self._on_item(payload)
            elif kind == "event_msg":
                self._on_event(payload)
            elif kind == "token_usage_record":
                if self._reply:
                    self._reply.response_id = as_str(payload.get("response_id"))
            elif kind == "compacted":
                if self._held and (text := _text_of(self._held[-1].items[-1])):
                    self._held[-1].is_side = as_str(payload.get("message")).endswith(f"\n{text}")
            elif kind not in _BOOKKEEPING:
                skipped.records += 1
        if self._held and self._held[-1] is self._reply:
            self._reply.is_unfinished = True
        yield from self._release()

    def _on_meta(self, meta: Json) -> None:
        chat, session = self._chat, as_str(meta.get("id"))
        if chat.session:
            if session != chat.session and not self._last:
                chat.forked_from, self._is_copying = chat.forked_from or session, True
            return
        chat.session, chat.project = session, as_str(meta.get("cwd"))
        chat.provider = as_str(meta.get("model_provider")) or chat.provider
        chat.forked_from = as_str(meta.get("forked_from_id"))
        if meta.get("history_base"):
            chat.forked_at = as_count(meta.get("forked_from_ordinal_exclusive")) or 0
        self._is_copying = bool(chat.forked_from) and not chat.forked_at
        if subagent := as_dict(meta.get("source")).get("subagent"):
            spawn = as_dict(as_dict(subagent).get("thread_spawn"))
            chat.parent_session = as_str(meta.get("parent_thread_id") or spawn.get("parent_thread_id"))

    def _on_item(self, item: Json) -> Iterator[Said]:
        role, typed, self._from_event = _WIRE.read([item]).role, self._from_event, None
        self._user_item = {}
        if role == "user" and typed and _text_of(typed.items[0]) in _text_of(item):
            typed.items = [item]
        elif role == "user":
            self._user_item = item
        elif role == "tool":
            self._hold([item])
        elif role == "assistant" and self._reply and self._held[-1] is self._reply:
            self._reply.items.append(item)
            self._reply.at = self._at
        elif role == "assistant":
            yield from () if self._is_copying else self._release()
            self._reply = self._hold([item])
            self._reply.model = self._model

    def _on_event(self, event: Json) -> None:
        kind, item = event.get("type"), as_dict(event.get("item"))
        if kind == "user_message" or (kind == "item_completed" and item.get("type") == "UserMessage"):
            text = as_str(event.get("message")) or _text_of(item)
            if self._user_item and text in _text_of(self._user_item):
                self._hold([self._user_item])
            else:
                content = [{"type": "input_text", "text": text}]
                self._from_event = self._hold([{"type": "message", "role": "user", "content": content}])
            self._user_item = {}
        elif kind == "token_count" and (info := as_dict(event.get("info"))):
            total, self._total = self._total, info.get("total_token_usage")
            usage = Usage(*[as_count(as_dict(info.get("last_token_usage")).get(name)) for name in _COUNTS])
            if total != self._total and usage.input_tokens:
                self._count(usage)
        elif kind == "thread_name_updated":
            self._chat.title = as_str(event.get("thread_name"))

    def _count(self, usage: Usage) -> None:
        if not self._reply:  # the provider compacted the conversation
            self._reply = self._hold([{"type": "message", "role": "assistant", "content": []}])
            self._reply.model, self._reply.is_side = self._model, True
        self._reply.usage, self._reply = usage, None

    def _hold(self, items: list[Json]) -> Said:
        self._chat.session = self._chat.session or f"{self._at} {self._id}"  # the line that names it was torn
        self._held.append(said := Said(self._chat, self._id, self._last, self._at, items))
        self._last = said.id
        return said

    def _release(self) -> list[Said]:
        held, self._held, self._reply = self._held, [], None
        for said in held:
            said.is_copy = self._is_copying
        return held


def _text_of(item: Json) -> str:
    return "".join(as_str(block.get("text")) for block in as_dicts(item.get("content")))


def _is_later(turn: str, session: str) -> bool:
    """Tells whether a turn began after its session, if both ids are UUIDs that sort by time."""
    return turn[13:15] == session[13:15] == "-7" and turn > session
