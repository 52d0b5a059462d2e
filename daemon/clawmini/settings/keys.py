"""Reads API keys through pydantic-settings: from .env, for each turn, else from the daemon's environment."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from pydantic import Field, SecretStr, create_model
from pydantic_settings import (
    BaseSettings,
    DotEnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from clawmini.errors import ClawminiError
from clawmini.settings.values import ECHO, Provider
from clawmini.workspace import Workspace

_NAME = re.compile(r"[\w.-]+", re.ASCII)  # dotenv also takes `$env:NAME`, or `"NAME"`, as a name


class _EnvFileSource(DotEnvSettingsSource):
    """pydantic-settings' .env source, made to refuse a line that it would skip.

    It expands no variable either, so that ${OPENAI_API_KEY} in a cloned file cannot reroute that key.
    """

    def _read_env_file(self, file_path: Path) -> Mapping[str, str | None]:
        try:
            with file_path.open(encoding="utf-8-sig") as file:
                lines = list(parse_stream(file))
        except (OSError, UnicodeDecodeError):
            raise ClawminiError(f"cannot read {file_path} as UTF-8 text") from None
        values = {line.key.lower(): line.value for line in lines if line.key and line.value}
        wanted = str(self.settings_cls.model_fields["key"].alias).lower()
        for line in lines:
            text, number = line.original
            is_unreadable = line.error or (line.key and (line.value is None or not _NAME.fullmatch(line.key)))
            if is_unreadable and (wanted not in values or wanted in text.lower()):
                number += text.removesuffix(text.lstrip()).count("\n")
                # The line itself is not shown: it may hold a key.
                raise ClawminiError(f"{file_path}: cannot read line {number}; write it as NAME=value")
        return values


class _Key(BaseSettings):
    model_config = SettingsConfigDict(extra="ignore")
    key: SecretStr

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        *_: Any,
        **__: Any,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Puts the file first: it can be edited while the daemon runs, and the environment cannot."""
        return _EnvFileSource(settings_cls, init_settings()["file"]), env_settings


@lru_cache(maxsize=64)
def _key_model(variable: str) -> type[_Key]:
    return create_model("Key", __base__=_Key, key=(SecretStr, Field(SecretStr(""), alias=variable)))


def is_in_file(workspace: Workspace, variable: str) -> bool:
    """Tells whether .env gives a variable a value."""
    return variable.lower() in _EnvFileSource(_key_model(variable), workspace.keys).env_vars


def key_for(workspace: Workspace, provider: Provider) -> str:
    """Returns a provider's API key, or "" if it has none and needs none."""
    if provider.name == ECHO:
        return ""
    variable = provider.key_variable
    key = _key_model(variable)(file=workspace.keys).key.get_secret_value().strip()  # type: ignore[call-arg]
    if not key and provider.usual_variable:
        raise ClawminiError(f"{provider.name} needs a key: put {variable}=... in {workspace.keys}")
    if not (key.isascii() and key.isprintable()):
        raise ClawminiError(f"{variable} holds a character that no key has; see {workspace.keys}")
    return key
