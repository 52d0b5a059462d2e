"""Open WebUI, which sends aiohttp's User-Agent and no system prompt of its own."""

import re

from clawmini.clients.profile import ClientProfile, Wrapper

_RETRIEVED = "### Task:\nRespond to the user query using the provided context"
_SIDE = (
    "### Task:\nGenerate a concise",
    "### Task:\nGenerate 1-3 broad tags",
    "### Task:\nGenerate a detailed prompt",
    "### Task:\nPredict 3-5 useful messages",
    "### Task:\nAnalyze the chat history",
    "### Task:\nYou are an autocompletion system",
    "### Task:\nSummarize the conversation history that will be compacted",
    "Your task is to reflect the speaker's likely facial expression",
)
_FILES = r"<attached_files>\n.*?</attached_files>\n\n"

PROFILE = ClientProfile(
    "open-webui",
    signs=(*_SIDE, _RETRIEVED, "Get the current Unix timestamp, optionally adjusted by days"),
    session_headers=("x-openwebui-chat-id",),
    subagent_tools=(("delegate_task", "task"),),
    context=("[ASYNC SUBAGENT COMPLETE - ",),
    side=_SIDE,
    wrappers=(
        Wrapper(re.compile(rf"{_RETRIEVED}.*\n</context>\s*+(?:{_FILES})?(.*)", re.DOTALL), r"\1"),
        Wrapper(re.compile(rf"{_FILES}(.*)", re.DOTALL), r"\1"),
    ),
)
