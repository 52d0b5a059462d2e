"""Defines the data that describes a client."""

import re
from dataclasses import dataclass
from typing import NamedTuple


class DateLine(NamedTuple):
    """A line with today's date, in a client's own text between `opens` and `closes`."""

    opens: str
    closes: str
    pattern: re.Pattern[str]  # matches just what is to be left out


class Wrapper(NamedTuple):
    """A block in which a client wraps what the person typed."""

    pattern: re.Pattern[str]  # matched at the block's start
    typed: str  # what was typed, as a template for `re.Match.expand`


# No person types these, so they count for every client.
COMMON_TAGS = ("system-reminder", "environment_context")
COMMON_CONTEXT = ("# AGENTS.md instructions",)
ENV_DATE = DateLine("<env>", "</env>", re.compile(r"\n *+Today's date:[^\n]{0,200}+(?=\n)"))
TODAY_IS = re.compile(r"\nToday's date is [^\n]{0,200}+(?=\n)")


@dataclass(frozen=True, eq=False)
class ClientProfile:
    """How to recognise one client's requests, and to tell its own text from what the person typed."""

    name: str

    # How to recognise it. These are tried in order.
    user_agents: tuple[str, ...] = ()  # prefixes of its User-Agent, in lower case
    prompts: tuple[str, ...] = ()  # phrases near the start of its system prompt
    signs: tuple[str, ...] = ()  # prefixes of one of its first tools' descriptions, or of the last message

    # Which chat a request belongs to.
    session_headers: tuple[str, ...] = ()
    subagent_header: str = ""  # names a subagent within the session
    parent_header: str = ""  # names the session or subagent that started this one
    # Without those headers: each tool that starts a subagent, and the argument that holds its task.
    subagent_tools: tuple[tuple[str, str], ...] = ()
    project: re.Pattern[str] | None = None  # finds the working folder, as group 1, in the client's text
    side_headers: tuple[tuple[str, str], ...] = ()  # each header and value that marks a side request
    probes: bool = False  # whether a request for a single token is a side request

    # Text that the client writes itself. Each string is a prefix, unless its comment says otherwise.
    tags: tuple[str, ...] = COMMON_TAGS  # names of XML tags around a whole block of a user message
    context: tuple[str, ...] = COMMON_CONTEXT  # a block of a user message
    notices: tuple[str, ...] = ()  # a whole block, matched exactly, since a person could start the same way
    # A block or tool result after which the client inserts blocks of its own, and the last such block.
    inserts: tuple[tuple[str, str], ...] = ()
    synthetic: tuple[str, ...] = ()  # a user message for which the client also makes up the reply
    appended: tuple[str, ...] = ()  # text that it adds to the person's block, after a blank line
    side: tuple[str, ...] = ()  # a block of the system prompt or last message of a side request
    classifiers: tuple[str, ...] = ()  # the system prompt of a side request that must hold no stamp at all
    ambiguous: tuple[str, ...] = ()  # the client's text, unless the person was seen to type it
    volatile: tuple[str, ...] = ()  # a block of the system prompt to ignore when comparing prompts
    date_lines: tuple[DateLine, ...] = (ENV_DATE,)

    # Where it puts what the person typed.
    wrappers: tuple[Wrapper, ...] = ()
    in_results: tuple[re.Pattern[str], ...] = ()  # finds typed text inside a tool result, as group 1
    asides: tuple[tuple[str, str], ...] = ()  # the block before a side question, and its command
    queues: bool = False  # whether each block of a user message was typed as a separate message
