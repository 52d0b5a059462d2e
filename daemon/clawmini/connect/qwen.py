"""Qwen Code. A model in `modelProviders` has its own URL, which no flag or variable overrides."""

import re
import sys

from clawmini.connect.client import Client, McpEntry, Route
from clawmini.connect.launch import COMMAND_LINE, Launch, Setting, find, upwards

_URL = "OPENAI_BASE_URL"
# It asks DashScope for prompt caching only if it knows the host, or if the URL is in this variable.
_DASHSCOPE_PROXY = "DASHSCOPE_PROXY_BASE_URL"
_DASHSCOPE = re.compile(r"https://[^/]*(dashscope|token-plan)[^/]*\.aliyuncs\.com")
_SYSTEM = "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"


class Qwen(Client):
    name = "qwen"
    no_route = f"it has no model in modelProviders, and no {_URL}"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        folder = launch.folder_from("QWEN_HOME", "~/.qwen")
        self._user_file = f"{folder}/settings.json"
        project = [] if launch.to_connect else [f"{launch.folder}/.qwen/settings.json"]
        system = launch.folder_from("QWEN_CODE_SYSTEM_SETTINGS_PATH", f"{_SYSTEM}/settings.json")
        self._settings = [launch.read(path) for path in [self._user_file, *project, system]]
        above = [] if launch.to_connect else upwards(launch.folder, launch.home)
        nearby = (
            f"{each}/{name}" for each in above if each != launch.home for name in (".qwen/.env", ".env")
        )
        nearest = [path for path in nearby if launch.text(path) is not None][:1]
        env_files = [f"{launch.home}/.env", f"{folder}/.env", *nearest]
        self.variables[:0] = [*(layer.at("env") for layer in self._settings), *map(launch.read, env_files)]

    def mcp_entry(self, program: str, arguments: list[str]) -> McpEntry:
        return McpEntry(self._user_file, "mcpServers", {"command": program, "args": arguments})

    def routes(self) -> list[Route]:
        listed = [layer.at("modelProviders") for layer in self._settings]
        providers = {child.keys[-1]: child for section in listed for child in section.children()}
        models = [model for provider in providers.values() for model in provider.children()]
        urls = [(str(model.at("id").values), find([model], "baseUrl")) for model in models]
        flag = self.launch.option("--openai-base-url")
        unlisted = (
            Setting(flag, COMMAND_LINE, ("--openai-base-url",))
            if flag
            else self.variable(_URL) or find(self._settings, "security", "auth", "baseUrl")
        )
        return [Route(name, url, self._obstacle(url)) for name, url in [*urls, ("openai", unlisted)] if url]

    def _obstacle(self, url: Setting) -> str:
        if self.launch.to_connect or url.keys[-1] == _URL:
            return ""
        return f"{url} overrides what `run` can set; `clawmini connect qwen` edits its settings"

    def redirect(self, urls: dict[Route, str]) -> None:
        super().redirect(urls)
        for route, url in urls.items():
            if self._is_dashscope(route):
                self.launch.environment[_DASHSCOPE_PROXY] = url

    def _is_dashscope(self, route: Route) -> bool:
        proxy = self.variable(_DASHSCOPE_PROXY)
        return proxy.value == route.url.value if proxy else _DASHSCOPE.match(route.url.value) is not None

    def edits(self, route: Route, url: str) -> list[Setting]:
        edits = super().edits(route, url)
        selected = find(self._settings, "model", "baseUrl")  # with its name, this picks one of the models
        if selected and selected.value == route.url.value:
            edits.append(selected._replace(value=url))
        if self._is_dashscope(route) and (selected is None or selected.value == route.url.value):
            edits.append(Setting(url, self._user_file, ("env", _DASHSCOPE_PROXY)))
        return edits
