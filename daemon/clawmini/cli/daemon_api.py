"""Sends a command to the daemon over HTTP.

In HTTP/1.0 a reply simply runs until the connection closes, so a socket is all that this needs.
Importing http.client would add half to the time of a whole `send`.
"""

import json
import socket
from collections.abc import Iterator
from typing import Any

from clawmini import limits
from clawmini.cli.invocation import Invocation
from clawmini.errors import ClawminiError


def request(invocation: Invocation, command: str, **values: object) -> Iterator[dict[str, Any]]:
    """Yields each line of the response. Closing the iterator hangs up, which stops a provider call."""
    body = json.dumps(values, ensure_ascii=False).encode(errors="backslashreplace")
    if len(body) > limits.BODY_BYTES:
        raise limits.too_large("the message")
    path = f"/{invocation.workspace.token()}/-/{command}"
    head = f"POST {path} HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}"
    address = (b"127.0.0.1", invocation.running_daemon().port)
    try:
        with socket.socket() as connection, connection.makefile("rb") as answer:
            connection.connect(address)
            connection.sendall(f"{head}\r\n\r\n".encode() + body)
            while answer.readline().strip():
                pass
            for line in map(json.loads, answer):
                if error := line.get("error"):
                    raise ClawminiError(error["message"] if isinstance(error, dict) else error)
                yield line
    except (ConnectionError, ValueError):
        pass
    raise ClawminiError("the daemon stopped before it had answered; see `clawmini logs`")


def turn(invocation: Invocation, command: str, **values: object) -> Iterator[tuple[str, str]]:
    """Yields each "text" and "notice" of a model's turn."""
    for line in request(invocation, command, **values):
        if "done" in line:
            return
        yield from line.items()
