"""Continue's command line, `cn`, whose User-Agent does not name it."""

import re

from clawmini.clients.profile import ClientProfile

_TITLE = "Given the following... please reply with a title"

PROFILE = ClientProfile(
    "continue",
    prompts=("You are an agent in the Continue CLI",),
    signs=(_TITLE,),
    subagent_tools=(("Subagent", "prompt"),),
    project=re.compile(r"Working directory: (.+)"),
    side=(_TITLE, "Please provide a concise summary of our conversation so far, capturing"),
)
