"""Writes the daemon's log. It rotates, and holds no message text, key or token."""

import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import RotatingFileHandler

from clawmini.errors import ClawminiError
from clawmini.workspace import Workspace

MOST_BYTES = 2**20


class _RedactingFormatter(logging.Formatter):
    """Leaves out the arguments of other libraries' records and of exceptions, which quote their input."""

    def format(self, record: logging.LogRecord) -> str:
        ours = record.name.startswith("clawmini")
        text = record.getMessage() if ours else f"{record.name}: {str(record.msg).partition(chr(10))[0]}"
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, ClawminiError):
            text += f": {error}"
        elif error:
            text += f"\n{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}"
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower()} {text}"


@contextmanager
def logging_to(workspace: Workspace) -> Iterator[None]:
    handlers: list[logging.Handler] = [
        RotatingFileHandler(workspace.log, maxBytes=MOST_BYTES, backupCount=2, encoding="utf-8")
    ]
    if sys.stderr.isatty():
        handlers.append(logging.StreamHandler())
    logging.raiseExceptions = False  # on a full disk, logging would print the record that it failed to write
    logging.getLogger("clawmini").setLevel(logging.INFO)
    for handler in handlers:
        handler.setFormatter(_RedactingFormatter())
        logging.root.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            logging.root.removeHandler(handler)
            handler.close()
