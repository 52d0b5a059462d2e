"""aider. Its .env files override the environment, and its options override them."""

import os
from typing import NamedTuple

from dotenv.variables import parse_variables

from clawmini.connect.client import ANTHROPIC, DEEPSEEK, GOOGLE, OPENAI, OPENROUTER, Client, Route, default
from clawmini.connect.launch import COMMAND_LINE, Launch, Layer, Setting, find, git_root
from clawmini.errors import ClawminiError


class _Provider(NamedTuple):
    url: str
    variables: tuple[str, ...]  # the first that is set wins


_PROVIDERS = {
    "openai": _Provider(OPENAI, ("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    "anthropic": _Provider(ANTHROPIC, ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL")),
    "deepseek": _Provider(f"{DEEPSEEK}/beta", ("DEEPSEEK_API_BASE",)),
    "openrouter": _Provider(OPENROUTER, ("OPENROUTER_API_BASE",)),
    "gemini": _Provider(f"{GOOGLE}/v1beta", ("GEMINI_API_BASE",)),
    "ollama": _Provider("http://127.0.0.1:11434", ("OLLAMA_API_BASE",)),
}
_OWN_FILES = (".env", ".aider.conf.yml")
_LIST_OPTIONS = ("set-env", "api-key")
_SHORTENED = ("--openai-api-base", "--env-file", "--config", "--set-env")  # it accepts abbreviations


class Aider(Client):
    name = "aider"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        launch.arguments = [_spelled_out(word) for word in launch.arguments]
        root = None if launch.to_connect else git_root(launch.folder)
        for word in launch.arguments:
            other = git_root(launch.path(word))
            if other not in (None, root) and any(os.path.exists(f"{other}/{name}") for name in _OWN_FILES):
                raise ClawminiError(
                    f"aider would use the settings of the repository {other}; start it in that folder"
                )
        folders = list(dict.fromkeys([launch.home, root or launch.folder, launch.folder]))
        paths = [f"{folder}/.aider.conf.yml" for folder in folders]
        paths += map(launch.path, launch.options("--config", "-c"))
        self._files = [launch.read(path, "" if path.endswith(".yml") else ".yml") for path in paths]
        # The first of its .env files is the only one that no other program reads.
        self._own_env_file = f"{launch.home}/.aider/oauth-keys.env"
        named = self._option("env-file")
        self._last_env_file = launch.path(named.value) if named else f"{root or launch.folder}/.env"
        env_files = [self._own_env_file, *(f"{folder}/.env" for folder in folders), self._last_env_file]
        for path in reversed(dict.fromkeys(reversed(env_files))):
            self.variables.append(self._read_env(path))
        self._from_options = self._assignments("set-env")
        self.variables += self._from_options

    def _read_env(self, path: str) -> Layer:
        known = {name: value for layer in self.variables for name, value in layer.values.items()}
        values: dict[str, str] = {}
        for name, value in self.launch.read(path, "" if path.endswith(".env") else ".env").values.items():
            is_only_default = value.startswith(f"${{{name}:-") and name in known
            if not is_only_default:
                values[name] = "".join(part.resolve(known | values) for part in parse_variables(value))
        return Layer(path, values)

    def _layers(self, name: str) -> list[Layer]:
        """Returns each place that can set an option, from the weakest to the strongest."""
        variable, given = f"AIDER_{name.upper().replace('-', '_')}", self.launch.options(f"--{name}")
        flag = Layer(
            COMMAND_LINE, (given if name in _LIST_OPTIONS else given[-1]) if given else None, (name,)
        )
        return [
            *(file.at(name) for file in self._files),
            *(each.at(variable) for each in self.variables),
            flag,
        ]

    def _option(self, name: str) -> Setting | None:
        return find(self._layers(name))

    def _assignments(self, name: str) -> list[Layer]:
        """Returns a layer for each NAME=VALUE of an option that can be repeated."""
        layer = next((each for each in reversed(self._layers(name)) if each.values), Layer("", None))
        pairs = [(item, str(item.values).partition("=")) for item in layer.children() or [layer]]
        return [
            Layer(item.source, {key.strip(): value.strip()}, item.keys)
            for item, (key, _, value) in pairs
            if value
        ]

    def routes(self) -> list[Route]:
        routes = [self._route(name, provider) for name, provider in _PROVIDERS.items()]
        return [route for route in routes if not route.url.is_default or self._may_use(route.name)]

    def _route(self, name: str, provider: _Provider) -> Route:
        found = [self.variable(variable) for variable in provider.variables]
        if name == "openai":
            found[-1] = self._option("openai-api-base") or found[-1]
        url = next(filter(None, found), default(provider.url, self._own_env_file, provider.variables[-1]))
        is_fixed = not self.launch.to_connect and self._is_assigned(url.keys[-1])
        obstacle = f"set-env in {url.source} overrides what `run` can set" if is_fixed else ""
        return Route(name, url, obstacle, name if name in ("openai", "anthropic") else "")

    def _is_assigned(self, key: str | int) -> bool:
        return find(self._from_options, _variable_for(key)) is not None

    def _may_use(self, name: str) -> bool:
        if name == "ollama":
            model = self._option("model")
            return model is not None and model.value.startswith("ollama")
        has_key = self.variable(f"{name.upper()}_API_KEY") or self._option(f"{name}-api-key")
        # `connect` covers every provider, since any project's .env can supply a key.
        return bool(self.launch.to_connect or has_key or find(self._assignments("api-key"), name))

    def redirect(self, urls: dict[Route, str]) -> None:
        text = self.launch.text(self._last_env_file) or ""
        for route, url in urls.items():
            text += f"\n{_variable_for(route.url.keys[-1])}={url}\n"
            if route.name == "openai" and self._option("openai-api-base"):
                self.launch.set_option("", "--openai-api-base")
        self.launch.set_option(self.launch.temporary_file(".env", text), "--env-file")

    def edits(self, route: Route, url: str) -> list[Setting]:
        *where, key = route.url.keys
        if route.url.is_default:  # as a default only, so that a URL in the environment still wins
            return [route.url._replace(value=f"${{{key}:-{url}}}")]
        if where:  # an item of set-env
            return [Setting(f"{key}={url}", route.url.source, tuple(where))]
        return super().edits(route, url)


def _spelled_out(word: str) -> str:
    """Expands an abbreviated option, such as `--env` to `--env-file`."""
    name, equals, value = word.partition("=")
    matches = [option for option in _SHORTENED if len(name) > 4 and option.startswith(name)]
    return matches[0] + equals + value if matches else word


def _variable_for(key: str | int) -> str:
    return "OPENAI_API_BASE" if key in ("openai-api-base", "AIDER_OPENAI_API_BASE") else str(key)
