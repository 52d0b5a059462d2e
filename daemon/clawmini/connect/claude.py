"""Claude Code. `env` in its settings files overrides the environment, and `--settings` overrides them."""

import json
import os
import sys
from glob import glob

from clawmini.connect import files
from clawmini.connect.client import ANTHROPIC, Client, McpEntry, Route, default
from clawmini.connect.launch import COMMAND_LINE, ENVIRONMENT, Launch, Layer, Setting, find, git_root
from clawmini.errors import ClawminiError

_URL = "ANTHROPIC_BASE_URL"
_HINTS = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"  # makes it label its side requests
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "GATEWAY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"


class Claude(Client):
    name = "claude"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._user_file = f"{launch.folder_from('CLAUDE_CONFIG_DIR', '~/.claude')}/settings.json"
        self._state_file = f"{launch.folder_from('CLAUDE_CONFIG_DIR', '~')}/.claude.json"
        given = launch.option("--settings") or "{}"
        inline = given.lstrip().startswith("{")
        self._flag = (
            Layer(COMMAND_LINE, files.parse("--settings", given))
            if inline
            else self._read(launch.path(given))
        )
        managed = [
            f"{_MANAGED}/managed-settings.json",
            *sorted(glob(f"{_MANAGED}/managed-settings.d/*.json")),
        ]
        self._settings = [*map(self._read, self._paths()), self._flag, *map(self._read, managed)]
        self.variables += [layer.at("env") for layer in self._settings]

    def _paths(self) -> list[str]:
        launch = self.launch
        roots = [launch.folder, *_repository_roots(launch.folder)]
        by_source = {
            "user": [self._user_file],
            "project": [f"{launch.folder}/.claude/settings.json"],
            "local": [f"{root}/.claude/settings.local.json" for root in roots],
        }
        sources = "user" if launch.to_connect else launch.option("--setting-sources")
        if "--restricted" in launch.arguments:
            sources = ""
        chosen = [paths for source, paths in by_source.items() if sources is None or source in sources]
        return [self._state_file, *(path for paths in chosen for path in paths)]

    def _read(self, path: str) -> Layer:
        try:
            return Layer(
                path, json.loads((self.launch.text(path) or "").removeprefix("\ufeff").strip() or "{}")
            )
        except json.JSONDecodeError as error:
            raise ClawminiError(
                f"{path} is not plain JSON at line {error.lineno}, so Claude Code ignores it; fix it first"
            ) from None

    def mcp_entry(self, program: str, arguments: list[str]) -> McpEntry:
        server = {"type": "stdio", "command": program, "args": arguments, "env": {}}
        return McpEntry(self._state_file, "mcpServers", server)

    def routes(self) -> list[Route]:
        url = self.variable(_URL) or default(ANTHROPIC, self._user_file, "env", _URL)
        keys = [*map(self.variable, ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"))]
        has_key = any(keys) or find(self._settings, "apiKeyHelper") is not None
        return [Route("anthropic", url, self._obstacle(url, has_key), "anthropic" if has_key else "")]

    def _obstacle(self, url: Setting, has_key: bool) -> str:
        for cloud in _CLOUDS:
            found = self.variable(f"CLAUDE_CODE_USE_{cloud}")
            if found and found.value.lower() not in ("0", "false", "no", "off"):
                return f"{found} sends its requests to a cloud's own endpoint"
        if url.is_managed:
            return f"{url} is set by your organisation"
        profile = url.is_default and not has_key and self._profile_url()
        if profile and profile.value.rstrip("/") != ANTHROPIC:
            return f"it may use {profile}; if it does, set {_URL} to that URL in {self._user_file}"
        return ""

    def _profile_url(self) -> Setting | None:
        launch = self.launch
        usual = f"{launch.folder_from('XDG_CONFIG_HOME', '~/.config')}/anthropic"
        folder, named = launch.folder_from("ANTHROPIC_CONFIG_DIR", usual), self.variable("ANTHROPIC_PROFILE")
        name = named.value if named else (launch.text(f"{folder}/active_config") or "").strip() or "default"
        return find([launch.read(f"{folder}/configs/{name}.json")], "base_url")

    def redirect(self, urls: dict[Route, str]) -> None:
        ((route, url),) = urls.items()
        variables = {_URL: url} | ({} if self.variable(_HINTS) else {_HINTS: "1"})
        # Prefer a variable: if we have missed a URL in some settings file, that URL still wins.
        if route.url.is_default or route.url.source == ENVIRONMENT:
            self.launch.environment |= variables
            return
        settings = self._flag.values
        for name, value in variables.items():
            settings = files.with_value(settings, ("env", name), value)
        self.launch.set_option(self.launch.temporary_file(".json", json.dumps(settings)), "--settings")

    def edits(self, route: Route, url: str) -> list[Setting]:
        hints = [] if find(self.variables[1:], _HINTS) else [Setting("1", self._user_file, ("env", _HINTS))]
        return [*super().edits(route, url), *hints]


def _repository_roots(folder: str) -> list[str]:
    """Returns the root of the checkout, and for a worktree also that of the main one."""
    if (root := git_root(folder)) is None:
        return []
    if not os.path.isfile(f"{root}/.git"):
        return [root]
    with open(f"{root}/.git") as link:
        main, is_worktree, _ = link.read().removeprefix("gitdir: ").partition("/.git/worktrees/")
    return [root, os.path.join(root, main)] if is_worktree else [root]
