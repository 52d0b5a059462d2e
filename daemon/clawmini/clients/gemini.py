"""Google's Gemini CLI."""

import re

from clawmini.clients.profile import COMMON_TAGS, TODAY_IS, ClientProfile, DateLine, Wrapper

PROFILE = ClientProfile(
    "gemini",
    user_agents=("geminicli",),
    subagent_tools=(("invoke_agent", "prompt"), ("google_web_search", "query")),
    project=re.compile(r"\*\*Workspace Directories:\*\*\n +- (.+)"),
    tags=(*COMMON_TAGS, "session_context", "loaded_context"),
    context=(
        "<state_snapshot>",
        "--- Content from referenced files ---",
        "<scratchpad>",
        "<hook_context>",
        "I ran the following shell command:\n```sh",
        "Here is the user's editor context as a JSON object.",
        "Here is a summary of changes in the user's editor context",
        "System: Potential loop detected.",
    ),
    inserts=(("--- Content from referenced files ---", "--- End of content ---"),),
    side=(
        "You are a specialized system component responsible for distilling",
        "You are an expert code-editing assistant",
        "You are an expert context compressor",
        "You are an expert Context Memory Manager",
        "You are an Auto Memory Extraction Agent",
        "Summarize the following tool output to be a maximum of",
        "Follow the user's instructions below using the provided webpage",
        "Follow the user's instructions to process the authorized URLs",
        "Analyze *only* the content and structure of your immediately preceding",
    ),
    classifiers=(
        "You are a specialized Task Routing AI",
        "You are a Task Routing AI",
        "You are a diagnostic agent that determines whether",
        "You are a security enforcement engine",
        "You are a security expert responsible for generating",
    ),
    date_lines=(DateLine("<session_context>", "</session_context>", TODAY_IS),),
    wrappers=(
        Wrapper(re.compile(r"User steering update:\n<user_input>\n(.*)\n</user_input>", re.DOTALL), r"\1"),
    ),
)
