"""Finds, starts and stops a workspace's daemon."""

import os
import time
from collections.abc import Callable

from clawmini.cli.output import note
from clawmini.errors import ClawminiError
from clawmini.locks import locked
from clawmini.resources import build
from clawmini.server import pidfile
from clawmini.server.pidfile import DaemonInfo
from clawmini.workspace import Workspace, read_file

_WAIT_SECONDS = 60.0


def running_daemon(workspace: Workspace, before_start: Callable[[], None]) -> DaemonInfo:
    """Returns the daemon, and first starts one if there is none or it is of another build."""
    found = pidfile.find(workspace)
    if found and found.port and found.build == build():
        return found
    with locked(workspace.data_file("start.lock")):
        stop_if_outdated(workspace)
        if found := _find_ready(workspace):
            return found
        before_start()
        _start(workspace)
        if not (found := _find_ready(workspace)):
            raise ClawminiError("the daemon stopped at once; see `clawmini logs`")
        if found.build != build():
            raise ClawminiError(
                "the service runs another install of clawmini; run `clawmini service install`"
            )
        return found


def stop_if_outdated(workspace: Workspace) -> None:
    found = _find_ready(workspace)
    if found and found.build != build():
        if _version(found.build) > _version(build()):
            raise ClawminiError(f"the daemon is newer than this command: it is clawmini {found.build}")
        note("Stopping the daemon, which is of an earlier install")
        stop(workspace)


def stop(workspace: Workspace) -> bool:
    """Stops the daemon, and returns False if there was none. A service manager leaves it stopped."""
    import signal

    found = _find_ready(workspace)
    if found is None:
        return False
    os.kill(found.pid, signal.SIGTERM)
    _wait(
        lambda: (now := pidfile.find(workspace)) is None or now.pid != found.pid,
        f"process {found.pid} to stop",
    )
    return True


def _version(build: str) -> list[int]:
    return [int(part) for part in build.partition("+")[0].split(".") if part.isdigit()]


def _find_ready(workspace: Workspace) -> DaemonInfo | None:
    _wait(lambda: (now := pidfile.find(workspace)) is None or now.port > 0, "the daemon to start or stop")
    found = pidfile.find(workspace)
    return found if found is None or found.port else _find_ready(workspace)


def _wait(until: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while not until():
        if time.monotonic() > deadline:
            raise ClawminiError(f"gave up waiting for {what}; see `clawmini logs`")
        time.sleep(0.01)


def _start(workspace: Workspace) -> None:
    import subprocess

    from clawmini.cli.service_manager import CANNOT_START, command_in, installed_service

    def is_serving() -> bool:
        if (found := pidfile.find(workspace)) and found.port:
            return True
        lines = (read_file(workspace.log) or b"").removeprefix(logged).decode(errors="replace").split("\n")
        for line in lines[:-1]:
            if cause := line.partition(CANNOT_START)[2]:
                raise ClawminiError(f"the service cannot start: {cause}")
        return False

    logged = read_file(workspace.log) or b""
    if (service := installed_service(workspace)) and service.start():
        _wait(is_serving, "the service to start")
        return
    # The daemon closes the pipe once it serves, and before that writes only why it cannot.
    process = subprocess.Popen(
        [*command_in(workspace, "serve"), "--detach"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdout
    with process.stdout:
        said = process.stdout.read().decode(errors="replace").strip()
    if said and not pidfile.find(workspace):
        raise ClawminiError(said.splitlines()[-1].removeprefix("error: "))
