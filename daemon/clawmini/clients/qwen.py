"""Alibaba's Qwen Code."""

import re

from clawmini.clients.profile import COMMON_TAGS, TODAY_IS, ClientProfile, DateLine, Wrapper

PROFILE = ClientProfile(
    "qwen",
    user_agents=("qwencode/",),
    subagent_tools=(("agent", "prompt"),),
    project=re.compile(r"I'm currently working in the directory: (.+)"),
    tags=(*COMMON_TAGS, "task-notification"),
    context=(
        "<state_snapshot>",
        "--- Content from referenced files ---",
        "Recently accessed file (full current content embedded):",
        "I ran the following shell command:\n```sh",
        "System: the same tool execution has failed",
        "System: this turn was terminated",
    ),
    inserts=(("--- Content from referenced files ---", "--- End of content ---"),),
    side=(
        "You are now acting as the managed memory extraction",
        "You are the component that summarizes a conversation",
        "[SUGGESTION MODE:",
        "Generate a concise, sentence-case title",
        "You generate session recaps",
        "Write a short summary label describing",
        "You are a web search agent.",
    ),
    classifiers=("You are a security classifier", "You are an independent Goal Verifier"),
    date_lines=(DateLine("This is the Qwen Code.", "</system-reminder>", TODAY_IS),),
    wrappers=(
        Wrapper(re.compile(r"\s*\[User message received during tool execution\]: (.*)", re.DOTALL), r"\1"),
    ),
)
