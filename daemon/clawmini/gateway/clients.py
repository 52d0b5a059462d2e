"""What is particular to each client. Supporting another one is one more row."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from clawmini.wire.entry import Habits


class Client(NamedTuple):
    name: str
    user_agent: str = ""  # how it opens
    session_headers: tuple[str, ...] = ()
    says: tuple[str, ...] = ()  # from the start of its system prompt, if nothing else gives it away
    habits: Habits = Habits()


# No person types these, so they count for every client. The others count only for the one that is seen.
ANY_CLIENT = Habits(tags=("system-reminder", "environment_context"), context=("# AGENTS.md instructions",))

CLIENTS = (
    Client(
        "opencode",
        user_agent="opencode",
        session_headers=("x-session-id",),
        habits=Habits(
            context=(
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
            context=("Another language model started to solve this problem",),
            tags=("skill", "subagent_notification", "turn_aborted", "user_shell_command"),
            side=("You are performing a CONTEXT CHECKPOINT COMPACTION",),
        ),
    ),
    Client(
        "aider",
        says=(
            "Act as an expert software developer",
            "Act as an expert code analyst",
            "Act as an expert architect engineer",
            "You are an expert on the AI coding tool called Aider",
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

_SESSION_HEADERS = [name for client in CLIENTS for name in client.session_headers]
_START_BYTES = 400


def _seen(headers: Mapping[str, str], body: bytes, *, by_session: bool) -> str:
    agent, start = headers.get("User-Agent", "").lower(), body[:_START_BYTES].decode("latin-1")
    for name, user_agent, session_headers, says, _ in CLIENTS:
        if (user_agent and agent.startswith(user_agent)) or (says and any(map(start.__contains__, says))):
            return name
        if by_session and any(map(headers.get, session_headers)):
            return name
    return ""


def client_of(headers: Mapping[str, str], body: bytes) -> str:
    """The name of the known client that a request looks to be from, or nothing."""
    return _seen(headers, body, by_session=True)


def habits_of(name: str) -> Habits:
    own = next((client.habits for client in CLIENTS if client.name == name), Habits())
    return Habits(*(common + more for common, more in zip(ANY_CLIENT, own, strict=True)))


def session_of(headers: Mapping[str, str]) -> str | None:
    session = next(filter(None, map(headers.get, _SESSION_HEADERS)), None)
    return session and ascii(session[:200])[1:-1]


def name_of(headers: Mapping[str, str], body: bytes) -> str:
    """For a chat's name. A session header alone is too little, as anyone's script can send one."""
    if name := _seen(headers, body, by_session=False):
        return name
    agent = headers.get("User-Agent", "").lower()
    # The official SDKs say "OpenAI/Python 3.1" or "AsyncAnthropic/Python 2.0".
    product = re.match(r"(?:async)?([a-z][a-z0-9_-]{0,30}(?:/[a-z]{2,10}\b)?)", agent)
    return product[1].replace("/", "-") if product else "client"
