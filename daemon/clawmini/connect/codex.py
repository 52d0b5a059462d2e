"""Codex. It takes base URLs from the user's files only, and ignores a project's and OPENAI_BASE_URL."""

import base64
import json
import os
from typing import Any

from clawmini.connect import files
from clawmini.connect.client import OPENAI, Client, McpEntry, Route, default
from clawmini.connect.launch import COMMAND_LINE, Launch, Layer, Setting, find

_CHATGPT = "https://chatgpt.com/backend-api/codex"
_PERSONAL_PLANS = ("free", "go", "plus", "pro", "prolite")
_PROFILE = ".config.toml"


class Codex(Client):
    name = "codex"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._folder = launch.folder_from("CODEX_HOME", "~/.codex")
        self._user_file = f"{self._folder}/config.toml"
        profile = launch.option("--profile", "-p")
        self._profile = [f"{self._folder}/{profile}{_PROFILE}"] if profile else []
        user = [] if "--ignore-user-config" in launch.arguments else [self._user_file]
        self._config = [
            *map(launch.read, ["/etc/codex/config.toml", *user, *self._profile]),
            *(Layer(COMMAND_LINE, _override(option)) for option in launch.options("--config", "-c")),
            launch.read("/etc/codex/managed_config.toml"),
        ]
        self.variables.append(launch.read(f"{self._folder}/.env"))

    def mcp_entry(self, program: str, arguments: list[str]) -> McpEntry:
        return McpEntry(self._user_file, "mcp_servers", {"command": program, "args": arguments})

    def routes(self) -> list[Route]:
        chosen = find(self._config, "model_provider")
        name = "oss" if "--oss" in self.launch.arguments else chosen.value if chosen else "openai"
        keys = ("openai_base_url",) if name == "openai" else ("model_providers", name, "base_url")
        if url := find(self._config, *keys):
            is_fixed = url.source == COMMAND_LINE or url.source.endswith("managed_config.toml")
            return [Route(name, url, f"{url} overrides what clawmini can set" if is_fixed else "")]
        if name != "openai":
            return [Route(name, Setting(""), f'its provider "{name}" has no base_url in {self._user_file}')]
        return [self._by_sign_in()]

    def _by_sign_in(self) -> Route:
        """Returns the default route, which is to another host for a ChatGPT plan than for an API key."""
        auth = [self.launch.read(f"{self._folder}/auth.json")]
        api = default(OPENAI, self._user_file, "openai_base_url")
        store, mode = find(self._config, "cli_auth_credentials_store"), find(auth, "auth_mode")
        token = find(auth, "tokens", "id_token")
        if self.variable("CODEX_API_KEY"):
            both = "it has both CODEX_API_KEY and a ChatGPT sign-in, which go to different hosts"
            is_certain = not token or "exec" in self.launch.arguments[:1]
            return Route("openai", api, "" if is_certain else both, "openai")
        if store and store.value != "file":
            hint = f"set openai_base_url in {self._user_file} to {OPENAI}, or for ChatGPT to {_CHATGPT}"
            return Route("openai", api, f"its sign-in is not in a file, so its host is unknown; {hint}")
        if find(auth, "OPENAI_API_KEY") and (mode is None or mode.value == "apikey"):
            return Route("openai", api, api="openai")
        if token is None:
            return Route("openai", api, "it is not signed in; run `codex login` first")
        if _plan(token.value) not in _PERSONAL_PLANS or find(self._config, "chatgpt_base_url"):
            return Route("openai", api, "ChatGPT workspace plans have no fixed host for clawmini to use")
        return Route("openai", api._replace(value=_CHATGPT))

    def redirect(self, urls: dict[Route, str]) -> None:
        """Starts Codex with a temporary profile: a copy of the chosen one, if any, with the new URL."""
        ((route, url),) = urls.items()
        own = "".join(self.launch.text(path) or "" for path in self._profile)
        text = files.put(self._profile[0] if own else _PROFILE, own, route.url.keys, url)
        path = self.launch.temporary_file(_PROFILE, text, self._folder)
        self.launch.set_option(os.path.basename(path).removesuffix(_PROFILE), "--profile", "-p")


def _override(option: str) -> dict[str, Any]:
    """Parses `-c KEY=VALUE`, whose value is TOML or else plain text."""
    import tomllib

    keys, _, text = option.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = text.strip()
    return dict(files.with_value({}, keys.strip().split("."), value))


def _plan(id_token: str) -> object:
    try:
        claims = json.loads(base64.urlsafe_b64decode(id_token.split(".")[1] + "=="))
    except (ValueError, IndexError):
        return None
    return files.dig(claims, ("https://api.openai.com/auth", "chatgpt_plan_type"))
