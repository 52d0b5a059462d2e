"""aider, which sends LiteLLM's User-Agent."""

from clawmini.clients.profile import ClientProfile

PROFILE = ClientProfile(
    "aider",
    prompts=(
        "Act as an expert software developer",
        "Act as an expert code analyst",
        "Act as an expert architect engineer",
        "You are an expert on the AI coding tool called Aider",
        "You are an expert software engineer that generates concise",
        "*Briefly* summarize this partial conversation",
    ),
    synthetic=(
        "Change get_factorial() to use math.factorial",
        "Refactor hello() into its own file.",
        "I switched to a new code base. Please don't consider",
        "Here are summaries of some files present in my git repository",
        "I am working with you on code in a git repository.\nHere are summaries",
        "Here are some READ ONLY files, provided for your reference",
        "Don't try and edit any existing code without asking me to add",
        "I have *added these files to the chat*",
        "I am not sharing any files that you can edit yet.",
        "I am not sharing the full contents of any files with you yet.",
        "I committed the changes with git hash",
    ),
    appended=(
        "# *SEARCH/REPLACE block* Rules:",
        "# File editing rules:",
        "# V4A Diff Format Rules:",
        "To suggest changes to a file you MUST return",
    ),
    side=(
        "You are an expert software engineer that generates concise, one-line Git",
        "*Briefly* summarize this partial conversation",
    ),
    ambiguous=(
        "Change the greeting to be more casual",
        "I am not sharing any files",
        "I spoke to you previously about a number of things.",
        "I updated the files.",
    ),
)
