"""Claude Code's transcripts, which have a line for each block of a reply and for each tool result."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from clawmini.formats.anthropic import counts_in, usage_of
from clawmini.formats.message import Json, as_dict, as_dicts, as_str
from clawmini.history.importers import streams
from clawmini.history.importers.records import Chat, Said, Skipped, Transcript, time_of

SIGNATURE = re.compile(
    rb'"(?:parentUuid|leafUuid)"\s*:|"type"\s*:\s*"(?:file-history-snapshot|queue-operation|permission-mode)"'
)

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "summary"}  # the best first
_PROGRAMS = ("task-notification", "peer", "coordinator", "observer", "auto-continuation")  # as origins
_BOOKKEEPING = (
    "agent-", "api-request", "atis-latch", "attachment", "cost-state", "file-history", "frame-link",
    "last-prompt", "mode", "permission-mode", "pr-link", "progress", "queue-operation", "relocated", "system",
    "tag", "tools-used", "worktree-state",
)  # fmt: skip


def read(file: BinaryIO, skipped: Skipped) -> Iterator[Transcript]:
    yield _Session().read(file, skipped)


class _Session:
    def __init__(self) -> None:
        self._chats: dict[str, Chat] = {}
        self._agents: dict[str, _Agent] = {}  # the main one and its subagents, whose lines can alternate
        self._ends: dict[str, str | None] = {}  # for each record, the last message up to it

    def read(self, file: BinaryIO, skipped: Skipped) -> Iterator[Said]:
        titles: dict[str, Json] = {}
        for _, record in streams.lines(file, skipped):
            kind, uuid = as_str(record.get("type")), as_str(record.get("uuid"))
            if kind in _TITLES:
                titles[kind] = record
            elif not (kind in ("user", "assistant") and uuid) and not kind.startswith(_BOOKKEEPING):
                skipped.records += 1
            if not uuid or uuid in self._ends:
                continue
            link = as_str(record.get("parentUuid") or record.get("logicalParentUuid"))
            if not (agent := self._agents.get(name := _subagent_of(record))):
                for other in self._agents.values() if link else ():  # it may go on from what one holds
                    yield from other.release()
                agent = self._agents[name] = _Agent(self._chats)
            parent = self._ends.get(link, agent.last) if link else None  # its line may have been torn
            parent = agent.answers.get(parent, parent)
            message = as_dict(record.get("message"))
            if kind == "assistant" and message.get("model") != "<synthetic>":
                if not agent.is_writing(as_str(message.get("id"))):
                    yield from agent.release()
                self._ends[uuid] = agent.add_block(record, message, parent)
            elif kind == "user" and _results_in(message):
                self._ends[uuid] = agent.add_results(record, message, parent)
            elif record.get("subtype") == "compact_boundary":
                agent.hold(record, parent, "assistant", []).is_side = True
                self._ends[uuid] = uuid
            elif content := _typed(kind, record):
                self._ends[uuid] = agent.hold(record, parent, "user", content).id
            else:
                self._ends[uuid] = parent
        self._name(titles)
        for agent in reversed(self._agents.values()):
            yield from agent.release(is_last=True)

    def _name(self, titles: dict[str, Json]) -> None:
        if as_str(titles.get("summary", {}).get("leafUuid")) not in self._ends:  # it is of another session
            titles.pop("summary", None)
        found = (as_str(titles.get(kind, {}).get(field)) for kind, field in _TITLES.items())
        title = next(filter(None, found), "")
        for chat in self._chats.values():
            chat.title = title if chat.parent_session is None else ""


class _Agent:
    """Joins one agent's lines into messages.

    A reply's lines and results are interleaved, so all since its start is held until the next one.
    """

    def __init__(self, chats: dict[str, Chat]) -> None:
        self.answers: dict[str | None, str] = {}  # for a reply, the message with its tools' results
        self.last: str | None = None
        self._chats = chats
        self._held: list[Said] = []
        self._reply: Said | None = None
        self._results: Said | None = None
        self._counts: dict[str, int] = {}
        self._counted: dict[str, dict[str, int]] = {}  # by reply, whose lines can go on after another's
        self._has_stopped = False

    def is_writing(self, response_id: str) -> bool:
        return bool(self._reply and response_id and self._reply.response_id == response_id)

    def hold(self, record: Json, parent: str | None, role: str, content: object) -> Said:
        at, items = time_of(record.get("timestamp")), [{"role": role, "content": content}]
        self._held.append(said := Said(self._chat_of(record), record["uuid"], parent, at, items))
        self.last = said.id
        return said

    def _chat_of(self, record: Json) -> Chat:
        session, parent = as_str(record.get("sessionId")), None
        if subagent := _subagent_of(record):
            session, parent = f"{session}/{subagent}", session
        if session not in self._chats:
            chat = self._chats[session] = Chat("claude", session, "anthropic", "anthropic")
            chat.project, chat.parent_session = as_str(record.get("cwd")), parent
        return self._chats[session]

    def add_block(self, record: Json, message: Json, parent: str | None) -> str:
        if not (reply := self._reply):
            reply = self._reply = self.hold(record, parent, "assistant", [])
            reply.model, reply.response_id = as_str(message.get("model")), as_str(message.get("id"))
            self._counts = dict(self._counted.get(reply.response_id, ()))
        reply.items[0]["content"] += _blocks(message)
        if not self._results:
            reply.at = time_of(record.get("timestamp")) or reply.at
        for name, count in counts_in(message).items():  # each line repeats them, as far as known
            self._counts[name] = max(count, self._counts.get(name, 0))
        self._has_stopped = bool(message.get("stop_reason"))
        return reply.id

    def add_results(self, record: Json, message: Json, parent: str | None) -> str:
        if not self._results:
            self._results = self.hold(record, parent, "user", [])
            if self._reply and self._reply.id == parent:
                self.answers[parent] = self._results.id
        self._results.items[0]["content"] += _blocks(message)
        self._results.at = time_of(record.get("timestamp")) or self._results.at
        return self._held[-1].id

    def release(self, *, is_last: bool = False) -> list[Said]:
        for said in self._held if is_last else ():
            said.is_unfinished = self._is_under_way()
        if self._reply and self._counts:
            counted = self._counted.get(self._reply.response_id, {})
            self._reply.usage = usage_of({name: n - counted.get(name, 0) for name, n in self._counts.items()})
            if self._reply.response_id:
                self._counted[self._reply.response_id] = self._counts
        if self._results:  # they are written as they finish, and sent in the order of the calls
            order = {call: place for place, call in enumerate(self._calls())}
            blocks = self._results.items[0]["content"]
            blocks.sort(key=lambda block: order.get(as_str(block.get("tool_use_id")), len(order)))
        held, self._held, self._reply, self._results, self._counts = self._held, [], None, None, {}
        return held

    def _calls(self) -> list[str]:
        blocks = self._reply.items[0]["content"] if self._reply else []
        return [as_str(block.get("id")) for block in blocks if block.get("type") == "tool_use"]

    def _is_under_way(self) -> bool:
        if self._held[-1] is self._reply:
            return bool(self._calls()) or not self._has_stopped
        results = self._results
        return self._held[-1] is results and len(self._calls()) > len(_results_in(results.items[0]))


def _subagent_of(record: Json) -> str:
    return (as_str(record.get("agentId")) or "subagent") if record.get("isSidechain") else ""


def _blocks(message: Json) -> list[Json]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_dicts(content)


def _results_in(message: Json) -> list[Json]:
    return [block for block in as_dicts(message.get("content")) if block.get("type") == "tool_result"]


def _typed(kind: str, record: Json) -> object:
    """Returns a record's content, unless the file says that the person did not write it."""
    if kind == "attachment":  # typed in mid-turn
        record = as_dict(record.get("attachment"))
        is_prompt = record.get("type") == "queued_command" and record.get("commandMode") in (None, "prompt")
        content = record.get("prompt") if is_prompt else None
    else:
        content = as_dict(record.get("message")).get("content") if kind == "user" else None
    is_a_programs = as_dict(record.get("origin")).get("kind") in _PROGRAMS
    return None if is_a_programs or record.get("isMeta") or record.get("isCompactSummary") else content
