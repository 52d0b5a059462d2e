"""Finds the chat that a new conversation comes from, for clients that name no session.

Both ways go by text that a model wrote a little earlier, and that the client now sends as a message.
"""

import json

from clawmini.core.request import Request
from clawmini.formats.message import Part, arguments_of, as_str
from clawmini.history import calls, chats
from clawmini.history.database import Connection

_TELLING = 80  # so many characters of a model's are not typed by chance


def link(db: Connection, request: Request, chat_id: int | None, since: str) -> int | None:
    """Returns the chat of a request that names no session, and notes the parent of a subagent's."""
    chat_id = chat_id or _summarised_chat(db, request)
    if chat_id:
        request.parent_session = chats.parent_session(db, chat_id)
    elif parent := _delegating_chat(db, request, since):
        request.parent_session = chats.ensure_session(db, parent)
    return chat_id


def _delegating_chat(db: Connection, request: Request, since: str) -> int | None:
    """Returns the chat in which a model has just set the task that a subagent's request opens with."""
    tools, opening = dict(request.profile.subagent_tools), request.prompt_length
    if len(request.entries) <= opening:
        return None
    text = request.message(opening).text.strip()
    for reply in calls.recent_replies(db, request.profile.name, side=False, since=since):
        for call in json.loads(reply["tool_calls"] or "[]"):
            if field := tools.get(call["name"]):
                task = as_str((arguments_of(Part("call", call["arguments"])) or {}).get(field)).strip()
                is_opening = text == task or text.startswith(f"{task}\n\n")
                if task and (is_opening or (len(task) >= _TELLING and task in text)):
                    return int(reply["chat_id"])
    return None


def _summarised_chat(db: Connection, request: Request) -> int | None:
    """Returns the chat whose summary a request opens with, as it does after a compaction."""
    opening = enumerate(request.entries[: request.prompt_length + 1])
    said = [index for index, entry in opening if entry.blocks or entry.role == "assistant"]
    text = "".join(request.wire.parse(request.json(index)).text for index in said)
    for reply in calls.recent_replies(db, request.profile.name, side=True):
        end = reply["content"].strip()[-_TELLING:]  # clients cut the model's notes from its start
        if len(end) == _TELLING and end in text and not reply["name"].endswith(chats.SIDE_REQUESTS):
            return int(reply["chat_id"])
    return None
