"""Finds, starts and stops a workspace's daemon."""

import os
import sys
import time
from collections.abc import Callable

from clawmini.cli.context import Context
from clawmini.cli.output import note
from clawmini.errors import ClawminiError
from clawmini.locks import locked
from clawmini.resources import build
from clawmini.server import presence
from clawmini.server.presence import Presence
from clawmini.workspace import Workspace

_WAIT_SECONDS = 60.0


def serve_command(workspace: Workspace) -> list[str]:
    # With -P, a module in the current folder cannot stand in for one of ours.
    return [sys.executable, "-P", "-m", "clawmini", "--workspace", workspace.folder, "serve"]


def running_daemon(context: Context) -> Presence:
    """Starts one if there is none, or if the one that runs is of another build."""
    workspace = context.workspace
    found = presence.find(workspace)
    if found and found.port and found.build == build():
        return found
    with locked(workspace.data_file("start.lock")):
        stop_if_outdated(workspace)
        if found := _settled(workspace):
            return found
        _check_trust(context)
        _start(workspace)
        if not (found := _settled(workspace)):
            raise ClawminiError("the daemon stopped at once; see `clawmini logs`")
        if found.build != build():
            raise ClawminiError(
                "the service runs another install of clawmini; run `clawmini service install`"
            )
        return found


def stop_if_outdated(workspace: Workspace) -> None:
    found = _settled(workspace)
    if found and found.build != build():
        if _version(found.build) > _version(build()):
            raise ClawminiError(f"the daemon is newer than this command: it is clawmini {found.build}")
        note("Stopping the daemon, which is of an earlier install")
        stop(workspace)


def stop(workspace: Workspace) -> bool:
    """False if there was none. A service manager leaves a daemon stopped that exits cleanly."""
    import signal

    found = _settled(workspace)
    if found is None:
        return False
    os.kill(found.pid, signal.SIGTERM)
    _wait(
        lambda: (now := presence.find(workspace)) is None or now.pid != found.pid,
        f"process {found.pid} to stop",
    )
    return True


def _version(build: str) -> list[int]:
    return [int(part) for part in build.partition("+")[0].split(".") if part.isdigit()]


def _settled(workspace: Workspace) -> Presence | None:
    _wait(lambda: (now := presence.find(workspace)) is None or now.port > 0, "the daemon to start or stop")
    found = presence.find(workspace)
    return found if found is None or found.port else _settled(workspace)


def _wait(until: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while not until():
        if time.monotonic() > deadline:
            raise ClawminiError(f"gave up waiting for {what}; see `clawmini logs`")
        time.sleep(0.01)


def _check_trust(context: Context) -> None:
    """A workspace can arrive with a cloned repository."""
    if not context.workspace.trusted() and (effects := context.settings.outside_effects()):
        raise ClawminiError(
            f"{context.workspace.settings} names {', '.join(effects)}; if you trust it, run `clawmini up`"
        )


def _start(workspace: Workspace) -> None:
    import subprocess

    from clawmini.cli.service import installed_service

    if (service := installed_service(workspace)) and service.start():
        _wait(lambda: presence.find(workspace) is not None, "the service to start")
        return
    # The daemon closes the pipe once it serves, and before that writes only why it cannot.
    process = subprocess.Popen(
        [*serve_command(workspace), "--detach"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdout
    with process.stdout:
        said = process.stdout.read().decode(errors="replace").strip()
    if said and not presence.find(workspace):
        raise ClawminiError(said.splitlines()[-1].removeprefix("error: "))
