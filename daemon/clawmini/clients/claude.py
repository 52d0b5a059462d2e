"""Anthropic's Claude Code, and programs built on its Agent SDK."""

import re

from clawmini.clients.profile import COMMON_TAGS, ClientProfile, Wrapper

_IN_MID_TURN = r"The user sent a new message while you were working:\n(.*?)\n\nThis is how Claude Code"
_COMMAND = r"(?:<command-message>[^<]*+</command-message>\s*+)?"

PROFILE = ClientProfile(
    "claude",
    user_agents=("claude-cli/",),
    session_headers=("x-claude-code-session-id",),
    subagent_header="x-claude-code-agent-id",
    parent_header="x-claude-code-parent-agent-id",
    project=re.compile(r"Primary working directory: (.+)"),
    side_headers=(
        ("x-claude-code-request-class", "auxiliary"),
        ("x-claude-code-request-class", "compaction"),
    ),
    probes=True,
    tags=(*COMMON_TAGS, "task-notification", "ide_opened_file", "ide_selection"),
    context=(
        "<local-command-",
        "<bash-stdout>",
        "<bash-stderr>",
        "<bash-notification>",
        "<user-prompt-submit-hook>",
        "<teammate-message ",
        "[Request interrupted by user",
        "[Image: source: ",
        "This session is being continued from a previous conversation",
        "Base directory for this skill: ",
        "Output token limit hit.",
        "Stop hook feedback:",
    ),
    notices=("Continue from where you left off.", "Tool loaded."),
    inserts=(("<command-message>", ""), ("Launching skill: ", "")),
    # Only a request without its hint headers needs these.
    side=(
        "You are naming a coding session",
        "Generate a short kebab-case name",
        "You are a helpful AI assistant tasked with summarizing conversations",
        "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools.",
        "The user stepped away and is coming back.",
        "[SUGGESTION MODE:",
        "Write a short summary label describing",
        "You run a web search for another Claude model",
        "Perform a web search for the query: ",
        "Web page content:\n---",
    ),
    classifiers=(
        "You are evaluating a hook in Claude Code",
        "You are evaluating a stop-condition hook",
        "You are a security monitor for autonomous",
        "You are a classifier run by Claude",
    ),
    volatile=("x-anthropic-billing-header:",),
    wrappers=(
        Wrapper(re.compile(r"<bash-input>(.*)</bash-input>", re.DOTALL), r"!\1"),
        Wrapper(
            re.compile(
                rf"{_COMMAND}<command-name>([^<]*+)</command-name>\s*+{_COMMAND}"
                r"(?:<command-args>(.*)</command-args>)?",
                re.DOTALL,
            ),
            r"\1 \2",
        ),
        Wrapper(re.compile(rf"(?:<system-reminder>\n)?{_IN_MID_TURN}", re.DOTALL), r"\1"),
    ),
    in_results=(
        re.compile(
            rf"<system-reminder>\n{_IN_MID_TURN}[^<]*+</system-reminder>(?=\s*+(?:<system-r|\Z))", re.DOTALL
        ),
        re.compile(
            r"\AThe user doesn't want to proceed[^\n]*[Tt]he user said:\n"
            r"(.*?)(?:\n\n(?:<system-r|Note: )|\Z)",
            re.DOTALL,
        ),
    ),
    asides=(("<system-reminder>This is a side question from the user.", "/btw "),),
    queues=True,
)
