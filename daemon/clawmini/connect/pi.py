"""pi. It takes base URLs from models.json and ignores the environment; an extension overrides the file."""

import json

from clawmini.connect.client import ANTHROPIC, DEEPSEEK, GOOGLE, OPENAI, OPENROUTER, Client, Route, default
from clawmini.connect.launch import Launch, find

# name: its URL, and the variable with its API key
_BUILT_IN = {
    "anthropic": (ANTHROPIC, "ANTHROPIC_API_KEY"),
    "openai": (OPENAI, "OPENAI_API_KEY"),
    "google": (f"{GOOGLE}/v1beta", "GEMINI_API_KEY"),
    "deepseek": (DEEPSEEK, "DEEPSEEK_API_KEY"),
    "openrouter": (OPENROUTER, "OPENROUTER_API_KEY"),
}
_EXTENSION = """\
export default (pi) => {{
  for (const [name, baseUrl] of Object.entries({urls})) pi.registerProvider(name, {{ baseUrl }});
}};
"""


class Pi(Client):
    name = "pi"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        named = launch.option("--agent-dir")
        folder = launch.path(named) if named else launch.folder_from("PI_CODING_AGENT_DIR", "~/.pi/agent")
        self._providers = launch.read(f"{folder}/models.json").at("providers")
        self._auth = launch.read(f"{folder}/auth.json")

    def routes(self) -> list[Route]:
        names = [str(child.keys[-1]) for child in self._providers.children() + self._auth.children()]
        names += [name for name, (_, key) in _BUILT_IN.items() if self.variable(key)]
        names += self.launch.options("--provider")
        return [route for name in dict.fromkeys(names) for route in self._routes_of(name)]

    def _routes_of(self, name: str) -> list[Route]:
        provider = self._providers.at(name)
        usual = default(_BUILT_IN.get(name, ("",))[0], provider.source, "providers", name, "baseUrl")
        url = find([provider], "baseUrl") or usual
        own = [found for model in provider.at("models").children() if (found := find([model], "baseUrl"))]
        if self._auth.at(name, "type").values == "oauth" and name != "openrouter":  # its sign-in gives a key
            obstacle = "pi's subscriptions work only with the provider's own URL"
        elif own and not self.launch.to_connect:  # an extension would send all the models to one URL
            obstacle = "its models have URLs of their own; `clawmini connect pi` edits those"
        else:
            obstacle = "" if url.value or own else f"its URL is unknown; set {url}"
        urls = own if own and not url.value else [url, *own]
        return [Route(name, each, obstacle, name if name in ("openai", "anthropic") else "") for each in urls]

    def redirect(self, urls: dict[Route, str]) -> None:
        source = _EXTENSION.format(urls=json.dumps({route.name: url for route, url in urls.items()}))
        words = self.launch.arguments
        end = words.index("--") if "--" in words else len(words)  # first, it would hide a subcommand
        words[end:end] = ["--extension", self.launch.temporary_file(".mjs", source)]
