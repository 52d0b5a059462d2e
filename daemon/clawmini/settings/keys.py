"""API keys: from .env, which is read for each call, else from the daemon's environment."""

from functools import lru_cache

from dotenv import dotenv_values
from pydantic import Field, SecretStr, create_model
from pydantic_settings import BaseSettings

from clawmini.errors import ClawminiError
from clawmini.settings.providers import Provider
from clawmini.workspace import Workspace


@lru_cache(maxsize=64)
def _key_settings(variable: str) -> type[BaseSettings]:
    return create_model("Key", __base__=BaseSettings, key=(SecretStr, Field(SecretStr(""), alias=variable)))


def keys_in_file(workspace: Workspace) -> dict[str, str]:
    try:
        # Without interpolation, so that ${OPENAI_API_KEY} in a cloned file cannot reroute that key.
        values = dotenv_values(workspace.keys, interpolate=False, encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError):
        raise ClawminiError(f"cannot read {workspace.keys} as UTF-8 text") from None
    return {name.upper(): value for name, value in values.items() if value}


def key_for(workspace: Workspace, provider: Provider) -> str:
    variable = provider.key_variable
    in_file = {name: value for name, value in keys_in_file(workspace).items() if name == variable}
    secret: SecretStr = dict(_key_settings(variable)(**in_file))["key"]  # type: ignore[arg-type]
    key = secret.get_secret_value().strip()
    if not key and provider.usual_variable:
        raise ClawminiError(f"{provider.name} needs a key: put {variable}=... in {workspace.keys}")
    if not (key.isascii() and key.isprintable()):
        raise ClawminiError(f"{variable} holds a character that no key has; see {workspace.keys}")
    return key
