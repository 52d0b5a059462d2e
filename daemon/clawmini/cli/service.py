"""The `service` command, which has the daemon start at login."""

import os
import time
from argparse import Namespace

from clawmini.cli import control
from clawmini.cli.invocation import Invocation
from clawmini.cli.output import note, write
from clawmini.cli.service_manager import installed_service, service_for
from clawmini.errors import ClawminiError
from clawmini.workspace import Workspace, write_file

_FROM_THE_SHELL = ("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy", "SSL_CERT_FILE", "TZ")


def service(arguments: Namespace) -> None:
    if arguments.action == "install":
        install_service(Invocation(arguments).require_settings())
        return
    workspace = Workspace.named(arguments.workspace) or Workspace.nearest()
    if os.path.exists(workspace.folder):  # one that is gone is not made again to remove its service
        Invocation(arguments).warn()
    ours, installed = service_for(workspace), installed_service(workspace)
    if arguments.action == "show":
        note(f"{ours.path} ({'installed' if installed else 'not installed'})")
        write(ours.text)
    elif installed:
        if problem := installed.run("uninstall"):
            note(f"warning: {problem}")
        os.unlink(installed.path)
        note(f"Removed {installed.path}")
    else:
        note("No service is installed for this workspace")


def install_service(invocation: Invocation) -> None:
    workspace = invocation.workspace
    ours = service_for(workspace)
    advice = f"On a machine where nobody logs in, {ours.without_login}"
    if problem := ours.run("check"):  # before a running daemon is stopped for nothing
        raise ClawminiError(f"{problem}; nothing was installed. {advice}")
    for line in _missing_in_a_service(invocation):
        note(f"warning: {line}")
    workspace.trust()
    is_replaced = os.path.exists(ours.path) and ours.run("uninstall") is None
    was_running = control.stop(workspace)
    os.makedirs(os.path.dirname(ours.path), exist_ok=True)
    write_file(ours.path, ours.text.encode())
    deadline = time.monotonic() + 10 * is_replaced  # launchd takes some seconds to let go of the old one
    while (problem := ours.run("install")) and time.monotonic() < deadline:
        time.sleep(0.5)
    if problem:
        os.unlink(ours.path)
        if was_running:
            invocation.running_daemon()
        raise ClawminiError(f"{problem}; nothing was installed")
    invocation.running_daemon()
    note(f"Installed {ours.path}; the daemon is running, and starts at login")
    note(advice)


def _missing_in_a_service(invocation: Invocation) -> list[str]:
    from clawmini.settings.keys import is_in_file

    variable = invocation.settings.resolve(invocation.settings.model)[0].key_variable
    lines = [
        f"a service does not get {name} from this shell" for name in _FROM_THE_SHELL if os.environ.get(name)
    ]
    if os.environ.get(variable) and not is_in_file(invocation.workspace, variable):
        lines.append(f"{variable} is set only in this shell; put it in {invocation.workspace.keys}")
    return lines
