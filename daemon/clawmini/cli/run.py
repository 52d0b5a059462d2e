"""The `run` command."""

import os
from argparse import Namespace

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import note
from clawmini.cli.supervisor import exit_like, supervise
from clawmini.connect import client_for
from clawmini.connect.launch import Launch
from clawmini.connect.routing import Gateway, plan_routes, without_proxy
from clawmini.errors import ClawminiError
from clawmini.history import traffic
from clawmini.times import iso, system_clock


def run(arguments: Namespace) -> None:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise ClawminiError("name a command, as in `clawmini run -- claude`")
    invocation = Invocation(arguments).require_settings()
    named = invocation.settings.provider(arguments.provider) if arguments.provider else None
    gateway = Gateway(invocation.gateway_url(), invocation.settings.providers)
    launch = Launch(command[1:], os.getcwd())
    launch.environment |= without_proxy(launch.environment)
    client = client_for(os.path.basename(command[0]), launch)
    plan = plan_routes(client, gateway, named)
    for problem in plan.problems:
        note(f"warning: not through the gateway: {problem}")
    started = iso(system_clock())
    with launch.cleanup:
        if plan.urls:
            client.redirect(plan.urls)
        status = supervise([command[0], *launch.arguments], launch.environment, invocation)
    _warn_of_bypass(invocation, client.name, started)
    exit_like(status)


def _warn_of_bypass(invocation: Invocation, client: str, started: str) -> None:
    """Says so if the command's requests went round the gateway, or through it unstamped."""
    try:
        with invocation.database() as db:
            seen = [name for name, at in traffic.last_seen(db).items() if at >= started]
            unstamped = [row for row in traffic.unstamped(db) if row["last_at"] >= started]
    except (ClawminiError, OSError) as error:  # the exit status must stay the command's
        note(f"warning: {error}")
        return
    if not (client in seen if client else seen):
        note(f"warning: no model request {f'from {client} ' if client else ''}came through the gateway")
    for row in unstamped:
        if row["client"] == client or client not in seen:
            note(f"note: requests from {row['client']} passed unstamped: {row['reason']}")
