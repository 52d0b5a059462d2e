"""Reads other tools' history files: one module for each format, each yielding the records of `records.py`.

A module has a `SIGNATURE`, which is looked for in the start of a file, and a function `read`.
"""

from collections.abc import Callable, Iterable
from typing import BinaryIO

from clawmini.history.importers import chatgpt, claude_ai, claude_code, codex, opencode
from clawmini.history.importers.records import Skipped, Transcript

Reader = Callable[[BinaryIO, Skipped], Iterable[Transcript]]


def reader_for(head: bytes) -> Reader | None:
    """Returns the reader of the format that a file starts like.

    The first signature counts, since a tool call further on can hold that of any format.
    """
    reader, end = None, len(head)
    for module in (chatgpt, claude_ai, opencode, claude_code, codex):
        if found := module.SIGNATURE.search(head, 0, end):
            reader, end = module.read, found.end()
    return reader
