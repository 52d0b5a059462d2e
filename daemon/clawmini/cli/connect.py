"""The `connect` and `disconnect` commands."""

import os
import shutil
from argparse import Namespace
from contextlib import suppress

from clawmini.cli.invocation import Invocation
from clawmini.cli.output import note, one_line, show, show_table
from clawmini.cli.service import install_service
from clawmini.cli.service_manager import command_in, installed_service
from clawmini.cli.status import describe_unstamped
from clawmini.connect import CONNECTABLE, client_for, files
from clawmini.connect.connection import Connection, Texts, apply
from clawmini.connect.launch import Launch
from clawmini.connect.routing import GATEWAY_URL, Gateway, client_named_in, plan_routes
from clawmini.errors import ClawminiError, suggest
from clawmini.history import traffic
from clawmini.server.port import kept_port


def connect(arguments: Namespace) -> None:
    if arguments.client is None and arguments.mcp:
        raise ClawminiError("name the client that is to get --mcp")
    if arguments.client is None:
        _list_clients(Invocation(arguments).warn(), arguments.json)
        return
    name, invocation = _client_name(arguments.client), Invocation(arguments)
    if invocation.error:
        raise ClawminiError(invocation.error)
    gateway = Gateway(invocation.gateway_url(), invocation.settings.providers)
    earlier = Connection.load(name)
    launch = Launch([], os.path.expanduser("~"), to_connect=True)
    if earlier:  # start from scratch, also in the client's own shell, which has its files' variables
        launch.drafts = earlier.undone()
        launch.environment = {key: value for key, value in os.environ.items() if value not in earlier.urls}
    client = client_for(name, launch)
    program, *words = command_in(invocation.workspace, "mcp")
    mcp = client.mcp_entry(program, words) if arguments.mcp else None
    plan = plan_routes(client, gateway)
    _show_changes(*apply(plan, client, invocation.workspace, earlier, mcp))
    for problem in plan.problems:
        note(f"warning: not through the gateway: {problem}")
    _ensure_service(invocation, name)
    if _state(name, invocation) != "connected":
        note(f"warning: this folder's own configuration outranks that; here, use `clawmini run -- {name}`")
    note(f"Connected {name} to {invocation.workspace.folder}; restart it if it is running.")
    if mcp:
        note(f"{name} can now search all history, and its provider gets what it finds.")
    note(f"Before you give it another host or sign-in, run `clawmini disconnect {name}`.")


def _client_name(typed: str) -> str:
    name = typed.strip().lower().replace(" ", "-").removesuffix("-code").removesuffix("-cli")
    if name not in CONNECTABLE:
        hint = suggest(name, list(CONNECTABLE))
        raise ClawminiError(
            f'cannot connect "{typed[:40]}"{hint}; the clients are {", ".join(CONNECTABLE)}, '
            "and `clawmini url PROVIDER` prints a base URL for any other"
        )
    return name


def _show_changes(before: Texts, after: Texts) -> None:
    """Prints the values that change. A diff of lines could show an API key that shares one."""
    for path, text in after.items():
        old, new = (files.flatten(files.parse(path, each or "")) for each in (before[path], text))
        lines = [
            f"  {sign} {key} = " + GATEWAY_URL.sub(r"\1TOKEN/", values[key])
            for key in old | new
            for sign, values in (("-", old), ("+", new))
            if old.get(key) != new.get(key) and key in values
        ]
        for line in [path, *lines] if lines else []:
            show(one_line(line))


def _ensure_service(invocation: Invocation, name: str) -> None:
    if not installed_service(invocation.workspace):
        try:
            install_service(invocation)
        except ClawminiError as error:
            note(f"warning: no service ({error}); after each login, {name} needs `clawmini up`")


def disconnect(arguments: Namespace) -> None:
    name = _client_name(arguments.client)
    if (connection := Connection.load(name)) is None:
        note(f"`clawmini connect` has not changed {name}'s configuration")
    else:
        _show_changes(*connection.revert())
        note(f"Disconnected {name}; restart it if it is running.")
    with suppress(ClawminiError, OSError):
        for route in client_for(name, Launch([], os.path.expanduser("~"), to_connect=True)).routes():
            if GATEWAY_URL.match(route.url.value) and os.path.isfile(route.url.source):
                note(f"warning: {route.url} still names the gateway")


def _state(name: str, invocation: Invocation) -> str:
    """Says whether the client would use this workspace's gateway, if it were started here and now."""
    try:
        routes = client_for(name, Launch([], os.getcwd())).routes()
    except (ClawminiError, OSError) as error:
        return f"unknown: {error}"
    port = invocation.setting("port") or kept_port(invocation.workspace)
    urls = [route.url.value for route in routes if client_named_in(route.url.value) in ("", name)]
    if any(f":{port}/{invocation.workspace.token()}/" in url for url in urls):
        return "connected"
    if connection := Connection.load(name):
        elsewhere = connection.workspace != invocation.workspace.folder
        return f"connected to {connection.workspace}" if elsewhere else "connected, but not in effect"
    return "not connected" if shutil.which(name) else "not installed"


def _list_clients(invocation: Invocation, as_json: bool) -> None:
    with invocation.database() as db:
        last_seen, unstamped = traffic.last_seen(db), traffic.unstamped(db)
    rows = [
        (
            name,
            _state(name, invocation),
            last_seen.get(name) if as_json else invocation.local_time(last_seen.get(name)),
            sum(row["requests"] for row in unstamped if row["client"] == name),
        )
        for name in CONNECTABLE
    ]
    show_table(("client", "state", "last_seen", "unstamped"), rows, as_json=as_json)
    for row in unstamped:
        note(f"unstamped: {describe_unstamped(invocation, dict(row))}")
