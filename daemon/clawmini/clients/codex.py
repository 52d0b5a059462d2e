"""OpenAI's Codex."""

import re

from clawmini.clients.profile import COMMON_CONTEXT, COMMON_TAGS, ClientProfile, Wrapper

PROFILE = ClientProfile(
    "codex",
    user_agents=("codex",),
    session_headers=("thread-id", "session-id"),
    parent_header="x-codex-parent-thread-id",
    side_headers=(("x-openai-subagent", "guardian"), ("x-openai-subagent", "memory_consolidation")),
    project=re.compile(r"<cwd>([^<]+)</cwd>"),
    tags=(*COMMON_TAGS, "skill", "subagent_notification", "turn_aborted", "user_shell_command"),
    context=(*COMMON_CONTEXT, "Another language model started to solve this problem"),
    side=("You are performing a CONTEXT CHECKPOINT COMPACTION",),
    wrappers=(
        Wrapper(
            re.compile(r"# Context from my IDE setup:.*?\n## My request for Codex:\n(.*)", re.DOTALL), r"\1"
        ),
    ),
)
