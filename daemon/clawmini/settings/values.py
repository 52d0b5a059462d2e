"""The validated settings and their providers, as the rest of clawmini uses them.

`model.py` declares each setting. The classes here take their attributes from its validated JSON, and only
the type checker imports it: pydantic takes longer to import than a whole command takes to run.
"""

import ipaddress
import re
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from clawmini.errors import ClawminiError, suggest
from clawmini.stamps.style import style_for

if TYPE_CHECKING:
    from clawmini.settings.model import JobSettings, SettingsFile
else:
    JobSettings = SettingsFile = SimpleNamespace

ECHO = "echo"


class Provider(NamedTuple):
    """Where a provider is, and which variable holds its API key."""

    name: str
    api: str
    base_url: str
    usual_variable: str | None = None  # a hosted provider's own; it needs a key

    @property
    def key_variable(self) -> str:
        return self.usual_variable or f"CLAWMINI_{self.name.upper().replace('-', '_')}_API_KEY"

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
_REDEFINABLE = ("ollama", "llamacpp")


def _attributes(values: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in values.items()}


class Job(JobSettings):
    """One entry of `jobs`."""


class Settings(SettingsFile):
    """Every setting as an attribute in snake_case, and what follows from them."""

    providers: dict[str, Provider]  # type: ignore[assignment]  # the predefined ones too
    jobs: dict[str, Job]  # type: ignore[assignment]

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(**_attributes(values))
        self.values = values
        self.style = style_for(self.timestamp_prefix)
        self.jobs = {name: Job(**_attributes(job)) for name, job in values["jobs"].items()}
        self.providers = dict(PREDEFINED)
        for name, given in values["providers"].items():
            if name in PREDEFINED and name not in _REDEFINABLE:
                raise ClawminiError(f'providers: "{name}" is predefined; give your provider another name')
            self.providers[name] = Provider(name, **_attributes(given))

    @cached_property
    def tool_stamp_seconds(self) -> float | None:
        """How long a tool loop may go without a stamp. None if it gets none."""
        from clawmini.typed_times import parse_duration

        interval = parse_duration(str(self.tool_stamp_interval)) if self.timestamp_prefix else None
        return None if interval is None else interval.total_seconds()

    def provider(self, name: str) -> Provider:
        found = self.providers.get(name.lower())
        if found is None:
            raise ClawminiError(f'unknown provider "{name[:60]}"{suggest(name, list(self.providers))}', 404)
        return found

    def resolve(self, model: str) -> tuple[Provider, str]:
        """Splits PROVIDER/MODEL. The model's own name can hold more slashes."""
        provider, _, name = model.partition("/")
        if model.lower() == ECHO:
            return self.provider(ECHO), ECHO
        if not name:
            raise ClawminiError(f'write "{model[:60]}" as PROVIDER/MODEL, such as "ollama/llama3.2"')
        return self.provider(provider), name

    def outside_effects(self) -> list[str]:
        """Lists what these settings would do unasked, or off this machine."""
        named = {self.resolve(self.model)[0], *map(self.provider, self.values["providers"])}
        hosts = sorted({provider.host for provider in named if not provider.is_local})
        return [f'job "{name}"' for name in self.jobs] + [f"host {host}" for host in hosts]
