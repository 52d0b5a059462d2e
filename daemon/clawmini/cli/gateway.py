"""`url` and `run`."""

import os
import re
import signal
from argparse import Namespace

from clawmini.cli import client
from clawmini.cli.context import Context
from clawmini.cli.output import show
from clawmini.errors import ClawminiError
from clawmini.settings.providers import Provider

# Variables that clients read as one setting, and the provider that they mean when none is set.
_VARIABLES = {
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"): "openai",
    ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"): "anthropic",
}


def url(arguments: Namespace) -> None:
    context = Context(arguments).require_settings()
    provider = context.settings.provider(arguments.provider)
    show(f"{client.base_url(context)}/{provider.name}")


def run(arguments: Namespace) -> None:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise ClawminiError("name a command, as in `clawmini run -- aider`")
    context = Context(arguments).require_settings()
    providers = context.settings.providers
    base, environment = client.base_url(context), dict(os.environ)
    for variables, usual in _VARIABLES.items():
        given = {name: _provider_at(name, base, providers) for name in variables if os.environ.get(name)}
        for name in variables:
            # One that is unset follows its twin: the key in use is for that host, and for no other.
            environment[name] = f"{base}/{given.get(name) or next(iter(given.values()), usual)}"
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise ClawminiError(f"cannot run {command[0]}: {error.strerror}") from None


def _provider_at(variable: str, base: str, providers: dict[str, Provider]) -> str:
    """A key must never go to another host than before."""
    wanted = _comparable(os.environ[variable])
    for provider in providers.values():
        if wanted in (_comparable(provider.base_url), _comparable(f"{base}/{provider.name}")):
            return provider.name
    raise ClawminiError(
        f'{variable} is set to a URL that no provider has; add it under "providers", or unset it'
    )


def _comparable(url: str) -> str:
    return re.sub(r"(/v1)?/*$", "", url.strip(), count=1).replace("://localhost", "://127.0.0.1")
