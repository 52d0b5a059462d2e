"""Tells whether a workspace has a daemon, by a locked file that holds its process id, port and build."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from clawmini.errors import ClawminiError
from clawmini.locks import open_lock, try_lock
from clawmini.resources import build
from clawmini.workspace import Workspace, read_file

_FILE = "daemon.lock"
_LOCK_WAIT_SECONDS = 0.5  # a command holds the lock for a moment to see whether it is free


class DaemonInfo(NamedTuple):
    pid: int = 0
    port: int = 0  # 0 while it starts or stops
    build: str = ""


def find(workspace: Workspace) -> DaemonInfo | None:
    descriptor = open_lock(workspace.data_file(_FILE))
    try:
        if try_lock(descriptor, fcntl.LOCK_SH):
            return None
        pid, port, its_build = os.read(descriptor, 200).decode().split()
        return DaemonInfo(int(pid), int(port), its_build)
    except ValueError:
        return DaemonInfo()
    finally:
        os.close(descriptor)


def has_crashed(workspace: Workspace) -> bool:
    """Tells whether the last daemon ended while it was serving: one that stops withdraws its port."""
    if find(workspace):
        return False
    return (read_file(workspace.data_file(_FILE)) or b"").split()[1:2] not in ([], [b"0"])


@contextmanager
def claimed(workspace: Workspace) -> Iterator[Callable[[int], None]]:
    """Makes this process the workspace's one daemon. Yields a function to announce its port with."""
    descriptor, own_build = open_lock(workspace.data_file(_FILE)), build()

    def announce(port: int) -> None:
        os.pwrite(descriptor, f"{os.getpid()} {port} {own_build}".ljust(100).encode(), 0)

    try:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while not try_lock(descriptor):
            if time.monotonic() > deadline:
                raise ClawminiError(f"a daemon serves {workspace.folder} already; `clawmini down` stops it")
            time.sleep(0.005)
        announce(0)
        yield announce
    finally:
        os.close(descriptor)
