"""llm. Its OpenAI models follow the SDK's variable; a model with its own `api_base` keeps that."""

from clawmini.connect.client import OPENAI, Client, Route, default
from clawmini.connect.launch import ENVIRONMENT


class Llm(Client):
    def routes(self) -> list[Route]:
        url = self.variable("OPENAI_BASE_URL") or default(OPENAI, ENVIRONMENT, "OPENAI_BASE_URL")
        plugin = self.variable("ANTHROPIC_BASE_URL") or default("", ENVIRONMENT, "ANTHROPIC_BASE_URL")
        return [Route("openai", url, api="openai"), Route("anthropic", plugin, api="anthropic")]
