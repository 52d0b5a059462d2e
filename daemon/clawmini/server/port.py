"""Opens the daemon's port: the one in the settings, or else a free one that is chosen once and kept."""

import errno
import random
import socket

from clawmini.errors import ClawminiError
from clawmini.workspace import Workspace, read_file, write_file

# Below the ports that Linux and macOS lend to outgoing connections, so that it stays free.
_CHOICES = range(20_000, 32_000)


def kept_port(workspace: Workspace) -> int | None:
    text = (read_file(workspace.data_file("port")) or b"").strip()
    return int(text) if text.isdigit() and 0 < int(text) < 2**16 else None


def listen(workspace: Workspace, wanted: int | None) -> socket.socket:
    """Opens the port. If a kept one is taken that is an error, as clients still send their keys there."""
    fixed = wanted or kept_port(workspace)
    for port in [fixed] if fixed else random.SystemRandom().sample(_CHOICES, 100):
        try:
            listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        except OSError as error:
            why = "is in use by another program" if error.errno == errno.EADDRINUSE else "cannot be opened"
            continue
        if not fixed:
            write_file(workspace.data_file("port"), b"%d\n" % port)
        return listener
    raise ClawminiError(f'port {port} {why}; free it, or set another "port" in {workspace.settings}')
