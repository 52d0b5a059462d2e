"""opencode."""

import re

from clawmini.clients.profile import COMMON_CONTEXT, ClientProfile

PROFILE = ClientProfile(
    "opencode",
    user_agents=("opencode",),
    session_headers=("x-session-id",),
    parent_header="x-parent-session-id",
    project=re.compile(r"Working directory: (.+)"),
    context=(
        *COMMON_CONTEXT,
        "<path>",
        "Called the Read tool with the following input:",
        "Continue if you have next steps, or stop and ask",
    ),
    side=(
        "You are a title generator",
        "You are a context summarization agent",
        "Generate a title for this conversation",
    ),
    ambiguous=("What did we do so far?",),
)
