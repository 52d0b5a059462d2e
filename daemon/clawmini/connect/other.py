"""A program that clawmini does not know, which may use the official SDKs.

Setting a base URL variable can override the program's own .env file, flags or profile, or the variable's
other spelling. So one that is unset stays unset, unless the user names the provider.
"""

from clawmini.connect.client import Client, Route, default
from clawmini.connect.launch import ENVIRONMENT

_APIS = {
    "OPENAI_BASE_URL": "openai",
    "OPENAI_API_BASE": "openai",
    "ANTHROPIC_BASE_URL": "anthropic",
    "ANTHROPIC_API_BASE": "anthropic",
}


class Other(Client):
    no_route = (
        "it is not a client that clawmini knows; name the provider, as in "
        "`clawmini run --provider openai -- COMMAND`"
    )

    def routes(self) -> list[Route]:
        return [
            Route(name, self.variable(name) or default("", ENVIRONMENT, name), api=api)
            for name, api in _APIS.items()
        ]
