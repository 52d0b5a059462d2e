"""What is particular to each client. Supporting another one is one more row."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from clawmini.wire.entry import Habits


class Client(NamedTuple):
    name: str
    user_agent: str = ""  # how it opens
    session_headers: tuple[str, ...] = ()
    says: tuple[str, ...] = ()  # how its system prompt opens, if nothing else gives it away
    habits: Habits = Habits()


CLIENTS = (
    Client(
        "opencode",
        user_agent="opencode",
        session_headers=("x-session-id",),
        habits=Habits(
            context=(
                "<system-reminder>",
                "<path>",
                "Called the Read tool with the following input:",
                "Continue if you have next steps, or stop and ask",
            ),
            side=(
                "You are a title generator",
                "You are a context summarization agent",
                "Generate a title for this conversation",
            ),
            doubtful=("What did we do so far?",),
        ),
    ),
    Client(
        "codex",
        user_agent="codex",
        session_headers=("thread-id", "session-id"),
        habits=Habits(
            context=(
                "<environment_context>",
                "# AGENTS.md instructions",
                "<skill>",
                "<subagent_notification>",
                "<turn_aborted>",
                "<user_shell_command>",
                "Another language model started to solve this problem",
            ),
            side=("You are performing a CONTEXT CHECKPOINT COMPACTION",),
        ),
    ),
    Client(
        "aider",
        says=(
            "Act as an expert software developer",
            "Act as an expert code analyst",
            "Act as an expert architect engineer",
            "You are an expert software engineer that generates concise",
            "*Briefly* summarize this partial conversation",
        ),
        habits=Habits(
            made_up=(
                "Change get_factorial() to use math.factorial",
                "Refactor hello() into its own file.",
                "I switched to a new code base. Please don't consider",
                "Here are summaries of some files present in my git repository",
                "I am working with you on code in a git repository.\nHere are summaries",
                "Here are some READ ONLY files, provided for your reference",
                "Don't try and edit any existing code without asking me to add",
                "I have *added these files to the chat*",
                "I am not sharing any files that you can edit yet.",
                "I am not sharing the full contents of any files with you yet.",
                "I committed the changes with git hash",
            ),
            glued=(
                "# *SEARCH/REPLACE block* Rules:",
                "# File editing rules:",
                "# V4A Diff Format Rules:",
                "To suggest changes to a file you MUST return",
                "Reply in English.\n",
            ),
            side=(
                "You are an expert software engineer that generates concise, one-line Git",
                "*Briefly* summarize this partial conversation",
            ),
            doubtful=(
                "Change the greeting to be more casual",
                "I am not sharing any files",
                "I spoke to you previously about a number of things.",
                "I updated the files.",
            ),
        ),
    ),
)

# Openings count for every client, since a proxy or an SDK can hide which one it is.
HABITS = Habits(*(sum(openings, ()) for openings in zip(*(c.habits for c in CLIENTS), strict=True)))
_SESSION_HEADERS = [name for client in CLIENTS for name in client.session_headers]


def session_of(headers: Mapping[str, str]) -> str | None:
    return next((ascii(headers[name][:200])[1:-1] for name in _SESSION_HEADERS if headers.get(name)), None)


def client_name(headers: Mapping[str, str], system_prompt: str) -> str:
    agent = headers.get("User-Agent", "").lower()
    for client in CLIENTS:
        if (client.user_agent and agent.startswith(client.user_agent)) or system_prompt.startswith(
            client.says
        ):
            return client.name
    # The official SDKs say "OpenAI/Python 3.1" or "AsyncAnthropic/Python 2.0".
    product = re.match(r"(?:async)?([a-z][a-z0-9_-]{0,30}(?:/[a-z]{2,10}\b)?)", agent)
    return product[1].replace("/", "-") if product else "client"
