"""The last good settings, kept beside the text that they came from.

They outlast a restart, so that a typo cannot take the gateway down. And a command that finds the
file unchanged need not import pydantic, which takes longer than all the rest that it does.
"""

import json
from typing import Any, NamedTuple

from clawmini import limits
from clawmini.workspace import Workspace, read_file, write_file

_FILE = "last-good-settings.json"


class Snapshot(NamedTuple):
    source: bytes | None  # settings.json as it was; None if there was none
    values: dict[str, Any]


def read_source(workspace: Workspace) -> bytes | None:
    return read_file(workspace.settings, limits.SETTINGS_BYTES + 1)


def read_snapshot(workspace: Workspace) -> Snapshot | None:
    try:
        source, values = json.loads(read_file(workspace.data_file(_FILE)) or b"")
        return Snapshot(None if source is None else source.encode("latin-1"), values)
    except ValueError:
        return None


def write_snapshot(workspace: Workspace, snapshot: Snapshot) -> None:
    if snapshot != read_snapshot(workspace):
        source = None if snapshot.source is None else snapshot.source.decode("latin-1")
        write_file(workspace.data_file(_FILE), json.dumps([source, snapshot.values]).encode())
