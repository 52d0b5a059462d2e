"""What `opencode export` prints: one session, whose replies hold their tools' results too."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from clawmini.formats.message import Json, as_count, as_dict, as_dicts, as_str
from clawmini.formats.reply import Usage
from clawmini.formats.spans import dumps
from clawmini.history.importers import streams
from clawmini.history.importers.records import Chat, Said, Skipped, Transcript, time_of

SIGNATURE = re.compile(rb'\A\s*\{\s*"info"\s*:\s*\{')


def read(file: BinaryIO, skipped: Skipped) -> Iterator[Transcript]:
    export = streams.document(file)
    session, said = as_dict(export["info"]), list[Said]()
    chat = Chat("opencode", as_str(session.get("id")), "openai-chat", "")
    chat.project = as_str(session.get("directory"))
    chat.parent_session = as_str(session.get("parentID")) or None
    if not (title := as_str(session.get("title"))).startswith("New session - "):
        chat.title = title
    ids = set()
    for number, message in enumerate(as_dicts(export.get("messages"))):
        info, parts = as_dict(message.get("info")), as_dicts(message.get("parts"))
        if info.get("role") not in ("user", "assistant") or not as_str(info.get("id")):
            skipped.records += 1
            continue
        if info["id"] in ids:
            info["id"] += f"#{number}"
        ids.add(info["id"])
        for one in (_user if info["role"] == "user" else _reply)(chat, info, parts):
            one.parent = said[-1].id if said else None
            said.append(one)
    for earlier in said:
        earlier.is_unfinished &= earlier.id.startswith(said[-1].id.partition("/")[0])
    yield said


def _user(chat: Chat, info: Json, parts: list[Json]) -> Iterator[Said]:
    content: list[Json] = []
    for part in parts:
        if part.get("type") == "text" and not part.get("synthetic") and not part.get("ignored"):
            content.append(_block(part))
        elif part.get("type") == "file" and as_str(part.get("url")).startswith("data:"):
            content.append({"type": "image_url", "image_url": {"url": part["url"]}})
    at = time_of(as_dict(info.get("time")).get("created"), 1000)
    yield Said(chat, info["id"], None, at, [{"role": "user", "content": content}])


def _reply(chat: Chat, info: Json, parts: list[Json]) -> Iterator[Said]:
    def of_type(kind: str) -> list[Json]:
        return [part for part in parts if part.get("type") == kind]

    chat.provider = as_str(info.get("providerID")) or chat.provider
    tools = [(part, as_dict(part.get("state"))) for part in of_type("tool")]
    item: Json = {"role": "assistant", "content": [_block(part) for part in of_type("text")]}
    if thinking := of_type("reasoning"):
        item["reasoning_details"] = [
            {"text": part.get("text")} | as_dict(as_dict(part.get("metadata")).get("anthropic"))
            for part in thinking
        ]
    if tools:
        item["tool_calls"] = [
            {
                "id": part.get("callID"),
                "type": "function",
                "function": {"name": part.get("tool"), "arguments": dumps(state.get("input")).decode()},
            }
            for part, state in tools
        ]
    times, is_open = as_dict(info.get("time")), "completed" not in as_dict(info.get("time"))
    first_call = as_dict(tools[0][1].get("time")).get("start") if tools else None
    at = time_of(first_call or times.get("completed") or times.get("created"), 1000)
    model, usage = as_str(info.get("modelID")), _usage(as_dict(info.get("tokens")))
    is_summary = info.get("summary") is True
    yield Said(chat, info["id"], None, at, [item], model, usage, is_side=is_summary, is_unfinished=is_open)
    for number, (part, state) in enumerate(tools):
        output = as_str(state.get("output") or state.get("error"))
        result = {"role": "tool", "tool_call_id": part.get("callID"), "content": output}
        at = time_of(as_dict(state.get("time")).get("end"), 1000)
        yield Said(chat, f"{info['id']}/{number}", None, at, [result], is_unfinished=is_open)


def _block(part: Json) -> Json:
    return {"type": "text", "text": as_str(part.get("text"))}


def _usage(tokens: Json) -> Usage | None:
    counts = tokens | as_dict(tokens.get("cache"))
    fresh, read, write, output, reasoning = (
        as_count(counts.get(name)) or 0 for name in ("input", "read", "write", "output", "reasoning")
    )
    if fresh + read + write + output + reasoning == counts.get("total"):  # else output includes it
        output += reasoning
    return Usage(fresh + read + write, read, write, output) if fresh + read + write else None
