"""What each client's module provides: its routes, and the ways to change them."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from clawmini.connect.launch import Launch, Layer, Setting, find
from clawmini.errors import ClawminiError

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"
GOOGLE = "https://generativelanguage.googleapis.com"
DEEPSEEK = "https://api.deepseek.com"
OPENROUTER = "https://openrouter.ai/api/v1"


class Route(NamedTuple):
    """A base URL that a client sends requests to."""

    name: str  # the client's own name for it
    url: Setting
    obstacle: str = ""  # why it cannot go through the gateway
    api: str = ""  # "openai" or "anthropic", if `--provider` may replace a default URL


class McpEntry(NamedTuple):
    """How a client's file names an MCP server that it starts."""

    path: str
    section: str
    value: dict[str, Any]


class Client(ABC):
    """A client's configuration, as it stands for one launch."""

    name = ""  # as the gateway knows it
    no_route = "it has no API key or base URL set up"

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.variables: list[Layer] = [launch.shell]  # where its variables come from; the last one wins

    @abstractmethod
    def routes(self) -> list[Route]:
        """Lists where the client sends its requests now."""

    def redirect(self, urls: dict[Route, str]) -> None:
        """Changes the launch so that each route has its new URL. By default, that is a variable."""
        self.launch.environment |= {str(route.url.keys[-1]): url for route, url in urls.items()}

    def edits(self, route: Route, url: str) -> list[Setting]:
        """Lists what to write into the client's files so that a route has a new URL."""
        return [route.url._replace(value=url)]

    def mcp_entry(self, program: str, arguments: list[str]) -> McpEntry:
        """Returns the entry that makes the client start our MCP server."""
        raise ClawminiError(f"cannot register an MCP server with {self.name}; leave out --mcp")

    def variable(self, name: str) -> Setting | None:
        """Returns an environment variable as the client sees it, after it has loaded its own files."""
        return find(self.variables, name)


def default(url: str, source: str, *keys: str) -> Setting:
    """Returns a client's default URL, with the place where a different one would be set."""
    return Setting(url, source, keys, is_default=True)
