"""Charm's crush, which sends the User-Agent of its provider's SDK."""

import re

from clawmini.clients.profile import COMMON_TAGS, ClientProfile

_SIDE = ("you will generate a short title based on", "You are summarizing a conversation to preserve context")

PROFILE = ClientProfile(
    "crush",
    prompts=("You are Crush, ", "You are an agent for Crush", *_SIDE),
    signs=("Fast file pattern matching tool that finds files by name/pattern",),  # a subagent's first tool
    subagent_tools=(("agent", "prompt"),),
    project=re.compile(r"Working directory: (.+)"),
    tags=(*COMMON_TAGS, "system_reminder"),
    context=("The previous session was interrupted because it got too long",),
    side=_SIDE,
    ambiguous=("",),  # nothing marks its summary of a conversation
)
