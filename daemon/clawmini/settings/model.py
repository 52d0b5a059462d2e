"""Declares every setting, and how it is validated. `schema/settings.schema.json` is generated from this."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from clawmini.errors import ClawminiError, suggest
from clawmini.names import DEFAULT_CHAT, check_chat_name, check_text
from clawmini.settings.schedule import parse_schedule
from clawmini.settings.zones import zone_name
from clawmini.stamps.style import NAMED, OFF, style_named
from clawmini.typed_times import parse_duration

T = TypeVar("T")


def _checked(check: Callable[[T], T]) -> Callable[[T], T]:
    """Wraps one of our checks as a validator, so that pydantic adds the key's path to its error."""

    def validate(value: T) -> T:
        try:
            return check(value)
        except ClawminiError as error:
            raise ValueError(str(error)) from None

    return validate


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _not_a_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _style_setting(value: object) -> object:
    word = _word(value)
    if word in (True, "true", "default", False, "false", OFF):
        return word in (True, "true", "default")
    if not isinstance(value, str):
        raise ValueError("use true, false or a string")
    return style_named(str(word) if word in NAMED else value).name


def _interval_setting(value: object) -> object:
    if value is False or _word(value) in ("false", OFF):
        return False
    if not isinstance(value, str) or parse_duration(value) is None:
        raise ValueError('give a duration such as "5m", or false')
    return value.strip()


def _base_url(url: str) -> str:
    parts = urlsplit(url := url.strip().rstrip("/"))
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError("give a URL that starts with http:// or https://")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("give a URL with no password or query; keys belong in .env")
    if parts.path.endswith(("/chat/completions", "/responses", "/v1/messages")):
        raise ValueError("give the URL without its last part, such as http://127.0.0.1:8080/v1")
    return url


def _provider_name(name: str) -> str:
    name = name.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        raise ValueError("a provider's name has only letters, digits, '_' and '-'")
    return name


def _unique_names(providers: object) -> object:
    if isinstance(providers, dict) and len({_word(name) for name in providers}) < len(providers):
        raise ValueError("two providers have the same name")
    return providers


def _without_nulls(table: object) -> object:
    return {k: v for k, v in table.items() if v is not None} if isinstance(table, dict) else table


def _bare(key: str) -> str:
    return re.sub(r"[-_\s]", "", key.lower())


class _Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, use_attribute_docstrings=True)
    ignored_keys: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, given: Any) -> Any:
        """Accepts keys in any case or as snake_case, and null for "unset"."""
        if not isinstance(given, dict):
            return given
        known = {_bare(name): to_camel(name) for name in cls.model_fields}
        spelled: dict[str, object] = {}
        for key, value in given.items():
            if _bare(key) in map(_bare, cls.ignored_keys):
                continue
            if _bare(key) in ("apikey", "key"):
                raise ValueError("keys belong in .env, as CLAWMINI_<PROVIDER>_API_KEY or the usual variable")
            if (name := known.get(_bare(key))) is None:
                raise ValueError(f'unknown key "{key[:60]}"{suggest(key, list(known.values()))}')
            if name in spelled and spelled[name] != value:
                raise ValueError(f'"{name}" is given twice')
            spelled[name] = value
        return _without_nulls(spelled)


class ProviderSettings(_Section):
    base_url: Annotated[str, AfterValidator(_base_url)]
    """The URL that the provider's own SDK would be given."""
    api: Annotated[Literal["openai-chat", "openai-responses", "anthropic"], BeforeValidator(_word)] = (
        "openai-chat"
    )
    """The wire format that the daemon's own chats speak to it."""


class JobSettings(_Section):
    message: Annotated[str, AfterValidator(_checked(check_text))]
    """What is sent to the model."""
    cron: str | None = None
    """When it runs, as in crontab: "0 8 * * 1-5" or "@daily"."""
    every: str | None = None
    """The time between runs, such as "30m". Give this or cron."""
    chat: Annotated[str, AfterValidator(str.strip), AfterValidator(_checked(check_chat_name))] = DEFAULT_CHAT
    """The chat that it is sent to."""
    active_hours: str | None = None
    """The part of the day in which it may run, such as "08:00-23:00"."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        return _checked(type(self)._must_come_due)(self)

    def _must_come_due(self) -> Self:
        start = datetime(2000, 1, 1, tzinfo=UTC)
        if parse_schedule(self.cron, self.every, self.active_hours, UTC).next(start, start) is None:
            raise ClawminiError("this schedule never comes due")
        return self


class SettingsFile(BaseSettings, _Section):
    """The settings of a clawmini workspace. An edit applies to the next request."""

    model_config = SettingsConfigDict(case_sensitive=True, title="Settings")
    # The TypeScript clawmini keeps its settings in the same file.
    ignored_keys = ("$schema", "chats", "defaultAgent", "environments", "routers", "files", "api")

    timestamp_prefix: Annotated[bool | str, BeforeValidator(_checked(_style_setting))] = Field(
        default=True, examples=[False, "weekday", "words", "reminder", "[{time} {elapsed}] "]
    )
    """The style of each message's stamp: true, false, "weekday", "words", "reminder" or a template."""
    tool_stamp_interval: Annotated[Literal[False] | str, BeforeValidator(_interval_setting)] = "5m"
    """A tool's result gets a stamp once this long has passed since the last one. false turns that off."""
    timezone: Annotated[str, AfterValidator(_checked(zone_name))] | None = None
    """A zone such as "America/New_York". Left out, it follows the system's."""
    model: Annotated[str, AfterValidator(str.strip)] = "echo"
    """PROVIDER/MODEL for the daemon's own chats, such as "ollama/llama3.2"."""
    system_prompt: str | None = None
    """The system prompt of the daemon's own chats."""
    context_tokens: Annotated[int, Field(ge=64), BeforeValidator(_not_a_boolean)] | None = None
    """The model's context size. A longer chat leaves its oldest turns out of the request."""
    tools: Annotated[bool, BeforeValidator(_word)] = True
    """Whether the model can set reminders, write to other chats and start subagents."""
    history_tool: Annotated[bool, BeforeValidator(_word)] = False
    """Whether the model can search all history. Its provider then gets excerpts of other conversations."""
    notifications: Annotated[bool, BeforeValidator(_word)] = True
    """Whether reminders, and jobs' replies and failures, are shown on the desktop."""
    port: Annotated[int, Field(ge=1, le=65535), BeforeValidator(_not_a_boolean)] | None = None
    """The daemon's port on 127.0.0.1. Left out, a free one is chosen once and kept."""
    providers: Annotated[
        dict[Annotated[str, AfterValidator(_provider_name)], ProviderSettings],
        BeforeValidator(_unique_names),
        BeforeValidator(_without_nulls),
    ] = {}
    """More providers, by name. Each reads its key from CLAWMINI_<NAME>_API_KEY."""
    jobs: Annotated[dict[str, JobSettings], BeforeValidator(_without_nulls)] = {}
    """Messages that are sent on a schedule, by name."""

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Reads only the `source` argument: a stray MODEL or TIMEZONE variable must not override the file."""
        return (init_settings()["source"],)
