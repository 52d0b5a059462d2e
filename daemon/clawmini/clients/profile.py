"""What clawmini can know about a client. All of it is data."""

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
    name: str

    # How it is recognised: by how its User-Agent opens, in lower case, or by words early in its prompt.
    user_agents: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()
    signs: tuple[str, ...] = ()  # failing those, how an early tool's description or the last message opens

    # Where its requests belong.
    session_headers: tuple[str, ...] = ()
    subagent_header: str = ""  # names a subagent within the session
    parent_header: str = ""  # names the session or subagent that started this one
    subagent_tools: tuple[tuple[str, str], ...] = ()  # failing those: a tool, and its argument with the task
    project: re.Pattern[str] | None = None  # finds the folder, as group 1, in the text that it wrote
    side_headers: tuple[tuple[str, str], ...] = ()  # a name and value that mark a side request
    probes: bool = False  # its requests for a single token are side requests

    # How the text opens that it writes itself.
    tags: tuple[str, ...] = COMMON_TAGS  # around a whole block of a user message
    context: tuple[str, ...] = COMMON_CONTEXT  # a block of a user message
    notices: tuple[str, ...] = ()  # the whole of such a block, in words that a person could also open with
    # A block or result that its own blocks follow, and the last of those.
    inserts: tuple[tuple[str, str], ...] = ()
    synthetic: tuple[str, ...] = ()  # a user message that the client answers itself
    appended: tuple[str, ...] = ()  # the rest of the person's own block, after a blank line
    side: tuple[str, ...] = ()  # a block of the system prompt or last message of a side request
    classifiers: tuple[str, ...] = ()  # the system prompt of a side request that must hold no stamp at all
    ambiguous: tuple[str, ...] = ()  # context, unless the person was seen to type it
    volatile: tuple[str, ...] = ()  # a block of the system prompt that does not make it another prompt
    date_lines: tuple[DateLine, ...] = (ENV_DATE,)

    # How it sends what the person typed.
    wrappers: tuple[Wrapper, ...] = ()
    in_results: tuple[re.Pattern[str], ...] = ()  # finds it in a tool result, as group 1
    asides: tuple[tuple[str, str], ...] = ()  # the block before a typed side question, and its command
    queues: bool = False  # each block of a user message was typed as a message of its own
