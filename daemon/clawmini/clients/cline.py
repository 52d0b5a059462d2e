"""Cline's command line, which sends the AI SDK's User-Agent."""

import re

from clawmini.clients.profile import ClientProfile, DateLine

PROFILE = ClientProfile(
    "cline",
    prompts=("You are Cline, ", "Summarize the provided coding session into a concise"),
    signs=("Read the content of text or image files at the provided",),  # a subagent has only its tools
    subagent_tools=(("spawn_agent", "task"),),
    project=re.compile(r"\n\d\. Working Directory: (.+)"),
    context=("[SYSTEM] ", "Context summary:\n\n"),
    side=("Summarize the provided coding session into a concise",),
    date_lines=(DateLine("<env>", "</env>", re.compile(r"\n\d\. Date:[^\n]{0,200}+(?=\n)")),),
)
