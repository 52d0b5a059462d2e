"""Points other programs at the gateway, without changing where their requests end up.

Each client has a module that reads its configuration as the client itself does, and lists its routes.
`run` and `connect` both start from that list: `run` overrides the routes for one process, and `connect`
edits the files that set them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clawmini.connect.client import Client
    from clawmini.connect.launch import Launch

CONNECTABLE = ("claude", "codex", "opencode", "gemini", "qwen", "pi", "aider")
KNOWN = (*CONNECTABLE, "llm")


def client_for(name: str, launch: "Launch") -> "Client":
    """Reads the configuration of the program with that name, which need not be a known one."""
    module = name if name in KNOWN else "other"
    client: Client = getattr(import_module(f"{__name__}.{module}"), module.capitalize())(launch)
    return client
