"""Stores the last good settings, with the bytes that they came from.

They outlast a restart, so that a typo cannot take the gateway down. And a command that finds the
file unchanged need not import pydantic, which takes longer than all the rest that it does.
"""

import json
import os
import zlib
from typing import Any, NamedTuple

from clawmini import __version__, limits
from clawmini.workspace import Workspace, read_file, write_file

_FILE = "last-good-settings.json"
# An install from git can add a setting without changing the version number.
_MODEL = read_file(os.path.join(os.path.dirname(__file__), "model.py")) or b""
VERSION = f"{__version__}+{zlib.crc32(_MODEL):08x}"


class Snapshot(NamedTuple):
    source: bytes | None  # settings.json as it was; None if there was none
    values: dict[str, Any]
    version: str = ""  # of the code that validated it

    def is_current(self, workspace: Workspace) -> bool:
        """Tells whether this version would get the same values from the file as it is now."""
        return self.version == VERSION and self.source == read_source(workspace.settings)


def read_source(path: str) -> bytes | None:
    return read_file(path, limits.SETTINGS_BYTES + 1)


def read_snapshot(workspace: Workspace) -> Snapshot | None:
    try:
        source, *rest = json.loads(read_file(workspace.data_file(_FILE)) or b"")
        return Snapshot(None if source is None else source.encode("latin-1"), *rest[:2])
    except (ValueError, TypeError, AttributeError):
        return None


def write_snapshot(workspace: Workspace, source: bytes | None, values: dict[str, Any]) -> None:
    if Snapshot(source, values, VERSION) != read_snapshot(workspace):
        text = None if source is None else source.decode("latin-1")
        write_file(workspace.data_file(_FILE), json.dumps([text, values, VERSION]).encode())
