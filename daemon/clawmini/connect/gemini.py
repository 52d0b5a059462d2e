"""Gemini CLI. The environment overrides the one .env file that it reads: the nearest."""

import sys

from clawmini.connect.client import GOOGLE, Client, McpEntry, Route, default
from clawmini.connect.launch import Launch, Setting, find, upwards

_URL = "GOOGLE_GEMINI_BASE_URL"
_AUTH = ("security", "auth", "selectedType")
_API_KEY = "gemini-api-key"
_SYSTEM = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"


class Gemini(Client):
    name = "gemini"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        home = launch.folder_from("GEMINI_CLI_HOME", "~")
        start = home if launch.to_connect else launch.folder
        self._user_file = f"{home}/.gemini/settings.json"
        paths = [
            launch.folder_from("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", f"{_SYSTEM}/system-defaults.json"),
            self._user_file,
            f"{start}/.gemini/settings.json",
            launch.folder_from("GEMINI_CLI_SYSTEM_SETTINGS_PATH", f"{_SYSTEM}/settings.json"),
        ]
        settings = [launch.read(path) for path in paths]
        self._auth = find(settings, *_AUTH)
        only_own = "--ignore-env" in launch.arguments or find(settings, "advanced", "ignoreLocalEnv")
        candidates = [
            f"{folder}/{name}"
            for folder in [*([] if launch.to_connect else upwards(start)), home]
            for name in ([".gemini/.env"] if only_own and folder != home else [".gemini/.env", ".env"])
        ]
        # A new ~/.gemini/.env would hide a ~/.env, and the API key in it.
        existing = (path for path in candidates if launch.text(path) is not None)
        self._env_file = next(existing, f"{home}/.gemini/.env")
        self.variables.insert(0, launch.read(self._env_file))

    def mcp_entry(self, program: str, arguments: list[str]) -> McpEntry:
        return McpEntry(self._user_file, "mcpServers", {"command": program, "args": arguments})

    def routes(self) -> list[Route]:
        return [
            Route("gemini", self.variable(_URL) or default(GOOGLE, self._env_file, _URL), self._obstacle())
        ]

    def _obstacle(self) -> str:
        switches = map(self.variable, ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI"))
        other = self._auth or next((found for found in switches if found and found.value == "true"), None)
        if other and other.value != _API_KEY:
            return f"it follows a base URL only with a Gemini API key, and {other} is {other.value}"
        if self._auth or (self.launch.to_connect and self.variable("GEMINI_API_KEY")):
            return ""
        return "it has no sign-in method yet; start it, and choose the Gemini API key in /auth"

    def edits(self, route: Route, url: str) -> list[Setting]:
        return super().edits(route, url) + ([] if self._auth else [Setting(_API_KEY, self._user_file, _AUTH)])
