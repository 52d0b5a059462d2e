"""The `clawmini` command. Commands parse, call and print, and each imports only what it needs."""

import gc
import os
import sys
from importlib import import_module

from clawmini.errors import ClawminiError


def main() -> None:
    gc.set_threshold(100_000)  # before the imports, which make many objects and next to no garbage
    from clawmini.cli.output import note
    from clawmini.cli.parser import parse

    def fail(message: str) -> None:
        note(f"error: {message}")
        sys.exit(1)

    try:
        arguments = parse(sys.argv[1:])
        module, function = arguments.handler.split(".")
        getattr(import_module(f"clawmini.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except ClawminiError as error:
        fail(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error))
    finally:
        gc.freeze()  # or Python searches all objects for garbage as it exits, which takes milliseconds
