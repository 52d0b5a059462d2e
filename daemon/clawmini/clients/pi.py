"""The pi coding agent."""

import re

from clawmini.clients.profile import ClientProfile, Wrapper

PROFILE = ClientProfile(
    "pi",
    user_agents=("pi/",),
    project=re.compile(r"<cwd>\n(.+)\n</cwd>"),
    context=(
        "The conversation history before this point was compacted into",
        "The following is a summary of a branch that this conversation came back from",
    ),
    side=("You are a context summarization assistant.",),
    wrappers=(Wrapper(re.compile(r"Ran `(.+)`\n(?:```\n|\(no output\))"), r"!\1"),),
)
