"""Settings that were found good, as the rest of clawmini uses them. This needs no pydantic."""

from datetime import tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple

from clawmini.errors import ClawminiError, suggest
from clawmini.settings.providers import ECHO, PREDEFINED, Provider
from clawmini.stamps.style import style_for

if TYPE_CHECKING:
    from clawmini.settings.schedule import Schedule


class Job(NamedTuple):
    message: str
    chat: str
    cron: str | None
    every: str | None
    active_hours: str | None

    def schedule(self, zone: tzinfo) -> "Schedule":
        from clawmini.settings.schedule import parse_schedule

        return parse_schedule(self.cron, self.every, self.active_hours, zone)


class Settings:
    def __init__(self, values: dict[str, Any]) -> None:
        """`values` are those of a `SettingsFile`, as JSON."""
        self.values = values
        self.style = style_for(values["timestampPrefix"])
        self.timezone: str | None = values["timezone"]
        self.model: str = values["model"]
        self.system_prompt: str | None = values["systemPrompt"]
        self.context_tokens: int | None = values["contextTokens"]
        self.tools: bool = values["tools"]
        self.port: int | None = values["port"]
        self.providers = PREDEFINED | {
            name: Provider(name, given["api"], given["baseUrl"])
            for name, given in values["providers"].items()
        }
        self.jobs = {
            name: Job(job["message"], job["chat"], job["cron"], job["every"], job["activeHours"])
            for name, job in values["jobs"].items()
        }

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
        """What these settings would do unasked, or off this machine."""
        named = {self.resolve(self.model)[0], *map(self.provider, self.values["providers"])}
        hosts = sorted({provider.host for provider in named if not provider.is_local})
        return [f'job "{name}"' for name in self.jobs] + [f"host {host}" for host in hosts]
