"""opencode. It merges global and project files, and OPENCODE_CONFIG_CONTENT overrides them."""

import json
import os
import re
import sys

from clawmini.connect import files
from clawmini.connect.client import (
    ANTHROPIC,
    DEEPSEEK,
    GOOGLE,
    OPENAI,
    OPENROUTER,
    Client,
    McpEntry,
    Route,
    default,
)
from clawmini.connect.launch import Launch, Layer, Setting, find, git_root, upwards

_CONTENT = "OPENCODE_CONFIG_CONTENT"
_NAMES = ("opencode.json", "opencode.jsonc")
_MANAGED = "/Library/Application Support/opencode" if sys.platform == "darwin" else "/etc/opencode"
# name: its URL, and the variables that can hold its API key
_BUILT_IN = {
    "anthropic": (f"{ANTHROPIC}/v1", ["ANTHROPIC_API_KEY"]),
    "openai": (OPENAI, ["OPENAI_API_KEY"]),
    "google": (f"{GOOGLE}/v1beta", ["GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    "deepseek": (DEEPSEEK, ["DEEPSEEK_API_KEY"]),
    "openrouter": (OPENROUTER, ["OPENROUTER_API_KEY"]),
}
_SDK_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}


class Opencode(Client):
    name = "opencode"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        folder = f"{launch.folder_from('XDG_CONFIG_HOME', '~/.config')}/opencode"
        own = [f"{folder}/{name}" for name in ("config.json", *_NAMES)]
        self._user_file = next((path for path in reversed(own) if launch.text(path) is not None), own[1])
        self._inline = Layer(_CONTENT, files.parse(_CONTENT, launch.environment.get(_CONTENT, "")))
        managed = [launch.read(f"{_MANAGED}/{name}") for name in _NAMES]
        self._config = [*map(launch.read, own + self._other_files()), self._inline, *managed]
        self._auth = launch.read(
            f"{launch.folder_from('XDG_DATA_HOME', '~/.local/share')}/opencode/auth.json"
        )

    def _other_files(self) -> list[str]:
        launch, variables = self.launch, self.launch.environment
        named = launch.option("--dir") or next(filter(os.path.isdir, launch.arguments[:1]), ".")
        start = launch.path(named)
        has_project = not (launch.to_connect or variables.get("OPENCODE_DISABLE_PROJECT_CONFIG"))
        above = list(upwards(start, git_root(start))) if has_project else []
        folders = [*reversed(above), *(f"{folder}/.opencode" for folder in [*above, launch.home])]
        folders += filter(None, [variables.get("OPENCODE_CONFIG_DIR")])
        paths = [
            variables.get("OPENCODE_CONFIG"),
            *(f"{folder}/{name}" for folder in folders for name in _NAMES),
        ]
        return [launch.path(path) for path in paths if path]

    def mcp_entry(self, program: str, arguments: list[str]) -> McpEntry:
        return McpEntry(self._user_file, "mcp", {"type": "local", "command": [program, *arguments]})

    def routes(self) -> list[Route]:
        sections = [self._auth, *(layer.at("provider") for layer in self._config)]
        names = [str(child.keys[-1]) for section in sections for child in section.children()]
        names += [name for name, (_, keys) in _BUILT_IN.items() if any(map(self.variable, keys))]
        return [self._route(name) for name in dict.fromkeys(names)]

    def _route(self, name: str) -> Route:
        keys = ("provider", name, "options", "baseURL")
        variable, fallback = self.variable(_SDK_VARIABLES.get(name, "")), _fallback_keys(name)
        in_effect = [keys] if variable else [fallback, keys]
        written = find([layer.at(*each) for layer in self._config for each in in_effect])
        url = (
            self._expanded(written or find(self._config, "provider", name, "api"))
            or variable
            or default(_BUILT_IN.get(name, ("",))[0], self._user_file, *fallback)
        )
        if self._auth.at(name, "type").values == "oauth":
            obstacle = "opencode picks the host for a subscription by itself"
        elif url.is_managed:
            obstacle = f"{url} is set by your organisation"
        elif url.is_default and any(
            entry.at("type").values == "wellknown" for entry in self._auth.children()
        ):
            obstacle = "your organisation's remote configuration may set its URL"
        elif url.is_default and (not url.value or find(self._config, "provider", name, "npm")):
            obstacle = f"its URL is unknown; set {'.'.join(keys)} in {self._user_file}"
        else:
            obstacle = "its requests are signed for their host" if name == "amazon-bedrock" else ""
        return Route(name, url, obstacle, name if name in _SDK_VARIABLES else "")

    def _expanded(self, url: Setting | None) -> Setting | None:
        if url is None or "{env:" not in url.value:
            return url
        value = re.sub(r"\{env:([^}]+)\}", lambda found: self.launch.environment.get(found[1], ""), url.value)
        return url._replace(value=value, source=f"{url.source}, by way of a variable") if value else None

    def redirect(self, urls: dict[Route, str]) -> None:
        config = self._inline.values
        for route, url in urls.items():
            config = files.with_value(config, ("provider", route.name, "options", "baseURL"), url)
        self.launch.environment[_CONTENT] = json.dumps(config)


def _fallback_keys(name: str) -> tuple[str, ...]:
    """Returns where to write a provider's URL so that a base URL in the environment still overrides it.

    opencode fills in `{env:NAME}` before it parses a file. So the key is "baseURL" while the variable is
    unset, and otherwise one that opencode ignores.
    """
    suffix = f"{{env:{_SDK_VARIABLES[name]}}}" if name in _SDK_VARIABLES else ""
    return ("provider", name, "options", f"baseURL{suffix}")
