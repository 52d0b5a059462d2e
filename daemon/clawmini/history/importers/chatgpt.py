"""ChatGPT's data export: an array of conversations, each a tree of nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO

from clawmini.formats.message import Json, as_dict, as_dicts, as_str
from clawmini.history.importers import streams
from clawmini.history.importers.records import Chat, Said, Skipped, Transcript, time_of

SIGNATURE = re.compile(rb'\A\s*\[\s*\{.*?"mapping"\s*:', re.DOTALL)

_NOT_SAID = ("user_editable_context", "model_editable_context", "thoughts", "reasoning_recap")


def read(file: BinaryIO, skipped: Skipped) -> Iterator[Transcript]:
    for conversation in map(as_dict, streams.items(file)):
        if nodes := as_dict(conversation.get("mapping")):
            yield _messages(conversation, nodes)
        else:
            skipped.records += 1


def _messages(conversation: Json, nodes: Json) -> Iterator[Said]:
    """Yields each message after its parent, and last the branch that the person saw."""
    session = as_str(conversation.get("conversation_id") or conversation.get("id")) or next(iter(nodes))
    chat = Chat("chatgpt", session, "openai-chat", "openai", as_str(conversation.get("title")))
    chat.started = time_of(conversation.get("create_time"))
    parents = {name: as_str(as_dict(node).get("parent")) for name, node in nodes.items()}
    current, name = set(), as_str(conversation.get("current_node"))
    while name in parents and name not in current:
        current.add(name)
        name = parents[name]
    children = defaultdict(list)
    for name in sorted(parents, key=current.__contains__):
        children[parents[name] if parents[name] in nodes else None].append(name)

    todo: list[tuple[str, str | None]] = [(name, None) for name in reversed(children[None])]
    while todo:
        name, parent = todo.pop()
        message = as_dict(as_dict(nodes[name]).get("message"))
        metadata = as_dict(message.get("metadata"))
        if not metadata.get("is_visually_hidden_from_conversation") and (item := _item(message, metadata)):
            at, model = time_of(message.get("create_time")), as_str(metadata.get("model_slug"))
            said = Said(chat, name, parent, at, [item], model)
            if (blocks := item["content"]) and len(blocks) == 1 and item["role"] != "tool":
                said.only_text = blocks[0].get("text", "")
            yield said
            parent = name
        for child in reversed(children[name]):
            todo.append((child, parent))


def _item(message: Json, metadata: Json) -> Json | None:
    role, content = as_dict(message.get("author")).get("role"), as_dict(message.get("content"))
    if role not in ("user", "assistant", "tool") or content.get("content_type") in _NOT_SAID:
        return None
    parts = content.get("parts")
    if not isinstance(parts, list):
        parts = [content.get("text") or content.get("result")]
    blocks = list(map(_block, filter(None, parts)))
    if role == "assistant" and (tool := message.get("recipient")) not in (None, "all"):
        arguments = "".join(as_str(block.get("text")) for block in blocks)
        call = {"type": "function", "function": {"name": tool, "arguments": arguments}}
        return {"role": role, "content": None, "tool_calls": [call]}
    if role == "user" and (files := metadata.get("attachments")):
        blocks += [  # an image is among the parts too
            {"type": "file", "file": file}
            for file in as_dicts(files)
            if not as_str(file.get("mime_type") or file.get("mimeType")).startswith("image/")
        ]
    return {"role": role, "content": blocks} if blocks else None


def _block(part: object) -> Json:
    """Reads text, the words of a voice message, or a pointer to a file."""
    text = part if isinstance(part, str) else as_str(as_dict(part).get("text"))
    return {"type": "text", "text": text} if text else {"type": "file", "file": part}
