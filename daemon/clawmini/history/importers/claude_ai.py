"""Claude.ai's data export: an array of conversations, whose replies hold their tools' results too."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO

from clawmini.formats.message import Json, as_dict, as_dicts, as_str
from clawmini.history.importers import streams
from clawmini.history.importers.records import Chat, Said, Skipped, Transcript, time_of

SIGNATURE = re.compile(rb'\A\s*\[\s*\{.*?"chat_messages"\s*:', re.DOTALL)

_ROLES = {"human": "user", "assistant": "assistant"}


def read(file: BinaryIO, skipped: Skipped) -> Iterator[Transcript]:
    for conversation in map(as_dict, streams.items(file)):
        if "chat_messages" in conversation and as_str(conversation.get("uuid")):
            yield _messages(conversation, skipped)
        else:
            skipped.records += 1


def _messages(conversation: Json, skipped: Skipped) -> Iterator[Said]:
    chat = Chat("claude-ai", conversation["uuid"], "anthropic", "anthropic", as_str(conversation.get("name")))
    chat.started, model = time_of(conversation.get("created_at")), as_str(conversation.get("model"))
    ends: dict[str, str | None] = {}  # for each message of the file, the last one that was made of it
    last = None
    for number, message in enumerate(as_dicts(conversation["chat_messages"])):
        if not (role := _ROLES.get(as_str(message.get("sender")))):
            skipped.records += 1
            continue
        uuid, at = as_str(message.get("uuid")) or f"#{number}", time_of(message.get("created_at"))
        if uuid in ends:
            continue
        if link := as_str(message.get("parent_message_uuid")):
            last = ends.get(link)
        runs = groupby(_blocks(message), lambda block: block.get("type") == "tool_result")
        for place, (are_results, blocks) in enumerate(runs):
            item = {"role": "user" if are_results else role, "content": list(blocks)}
            yield Said(chat, f"{uuid}/{place}", last, at, [item], model)
            last = f"{uuid}/{place}"
        ends[uuid] = last


def _blocks(message: Json) -> list[Json]:
    blocks = [block for block in as_dicts(message.get("content")) if block.get("type") != "token_budget"]
    if not any(block.get("text") for block in blocks) and (text := as_str(message.get("text"))):
        blocks.append({"type": "text", "text": text})
    for file in (*as_dicts(message.get("attachments")), *as_dicts(message.get("files"))):
        pasted = not file.get("file_name") and as_str(file.get("extracted_content"))
        blocks.insert(0, {"type": "text", "text": pasted} if pasted else {"type": "document"} | file)
    return blocks
