"""Where each provider is, and which variable holds its key."""

import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

ECHO = "echo"


class Provider(NamedTuple):
    name: str
    api: str
    base_url: str
    usual_variable: str | None = None  # a hosted provider's own; it needs a key

    @property
    def key_variable(self) -> str:
        return self.usual_variable or f"CLAWMINI_{self.name.upper().replace('-', '_')}_API_KEY"

    def options(self, model: str) -> dict[str, object]:
        """What our own requests need beyond their wire format. Anthropic caches only when it is asked to."""
        is_claude = self.name == "openrouter" and model.startswith("anthropic/")
        return {"cache_control": {"type": "ephemeral"}} if is_claude else {}

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


PREDEFINED = {
    provider.name: provider
    for provider in (
        Provider(ECHO, "openai-chat", "echo://localhost"),
        Provider("openai", "openai-responses", "https://api.openai.com/v1", "OPENAI_API_KEY"),
        Provider("anthropic", "anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
        Provider(
            "gemini",
            "openai-chat",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
        ),
        Provider("deepseek", "openai-chat", "https://api.deepseek.com", "DEEPSEEK_API_KEY"),
        Provider("openrouter", "openai-chat", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
        Provider("ollama", "openai-chat", "http://127.0.0.1:11434/v1"),
        Provider("llamacpp", "openai-chat", "http://127.0.0.1:8080/v1"),
    )
}
# The others keep their hosts, so that no settings file can send a usual key somewhere new.
REDEFINABLE = ("ollama", "llamacpp")
