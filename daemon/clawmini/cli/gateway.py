"""The `url` and `run` commands."""

import os
import re
import signal
from argparse import Namespace

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import show
from clawmini.errors import ClawminiError
from clawmini.settings.values import Provider

_OPENAI = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_ANTHROPIC = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE")


def url(arguments: Namespace) -> None:
    invocation = Invocation(arguments).require_settings()
    provider = invocation.settings.provider(arguments.provider)
    show(f"{invocation.gateway_url()}/{provider.name}")


def run(arguments: Namespace) -> None:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise ClawminiError("name a command, as in `clawmini run --provider openai -- python app.py`")
    invocation = Invocation(arguments).require_settings()
    named = invocation.settings.provider(arguments.provider) if arguments.provider else None
    base = invocation.gateway_url()
    routes = _routes(named, base, invocation.settings.providers)
    environment = dict(os.environ) | {name: f"{base}/{to.name}" for name, to in routes.items()} | _no_proxy()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise ClawminiError(f"cannot run {command[0]}: {error.strerror}") from None


def _routes(named: Provider | None, base: str, providers: dict[str, Provider]) -> dict[str, Provider]:
    """Returns the variables to set, each with its provider.

    A variable outranks a program's own .env file, flags or profile, and even its twin's setting. So one
    that is unset stays unset, unless the user has named the provider.
    """
    names = _OPENAI + _ANTHROPIC if named is None else _ANTHROPIC if named.api == "anthropic" else _OPENAI
    given = {name: _provider_at(name, base, providers, named) for name in names if os.environ.get(name)}
    if named:
        return dict.fromkeys(names, named)
    if not given:
        raise ClawminiError(
            "cannot tell where this command sends its requests; name the provider, as in "
            "`clawmini run --provider openai -- COMMAND`"
        )
    return given


def _provider_at(
    variable: str, base: str, providers: dict[str, Provider], named: Provider | None
) -> Provider:
    """Returns the provider whose URL is in the variable, which must be the named one if there is one."""
    wanted = _comparable(os.environ[variable])
    for provider in [named] if named else providers.values():
        if wanted in (_comparable(provider.base_url), _comparable(f"{base}/{provider.name}")):
            return provider
    if named:
        raise ClawminiError(f"{variable} is set to another URL than {named.name}'s; unset it")
    raise ClawminiError(
        f'{variable} is set to a URL that no provider has; add it under "providers", or unset it'
    )


def _comparable(url: str) -> str:
    return re.sub(r"(/v1)?/*$", "", url.strip(), count=1).replace("://localhost", "://127.0.0.1")


def _no_proxy() -> dict[str, str]:
    """Returns both spellings of NO_PROXY with loopback added, so that no proxy sees the key or the token."""
    variables = {}
    for name in ("NO_PROXY", "no_proxy"):
        listed = os.environ.get(name) or os.environ.get(name.swapcase(), "")  # else it would hide the other
        hosts = [host.strip() for host in listed.split(",") if host.strip()]
        variables[name] = (
            "*" if hosts == ["*"] else ",".join(dict.fromkeys([*hosts, "127.0.0.1", "localhost"]))
        )
    return variables
