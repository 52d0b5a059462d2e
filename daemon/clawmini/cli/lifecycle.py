"""The `init`, `up`, `down`, `serve`, `logs`, `url` and `web` commands."""

import os
import sys
import time
from argparse import Namespace
from contextlib import suppress

from clawmini.cli import control
from clawmini.cli.invocation import Invocation
from clawmini.cli.output import inert, note, show, write
from clawmini.errors import ClawminiError, Locked
from clawmini.workspace import FOLDER, Workspace, read_file, write_file

_POLL_SECONDS = 0.2


def init(arguments: Namespace) -> None:
    workspace = Workspace.named(arguments.workspace) or Workspace(FOLDER)
    existed = os.path.exists(workspace.settings)
    workspace.create()
    note(
        f"{workspace.folder} is a workspace already" if existed else f"Made a workspace in {workspace.folder}"
    )
    Invocation(Namespace(workspace=workspace.folder)).warn()


def up(arguments: Namespace) -> None:
    invocation = Invocation(arguments).require_settings()
    invocation.workspace.trust()
    daemon = invocation.running_daemon()
    note(f"The daemon is running: process {daemon.pid}, port {daemon.port}")


def down(arguments: Namespace) -> None:
    from clawmini.cli.service_manager import installed_service

    workspace = Invocation(arguments).warn().workspace
    stopped = control.stop(workspace)
    if service := installed_service(workspace):
        service.stop()  # it may be waiting to restart a daemon that crashed
    note("The daemon has stopped" if stopped else "The daemon was not running")


def serve(arguments: Namespace) -> None:
    has_started = False

    def ready() -> None:
        nonlocal has_started
        has_started = True
        if not arguments.detach:
            note(f"Serving {workspace.folder}")
        if arguments.detach or arguments.service:  # from here on, a traceback could quote a message
            _detach()

    try:
        from clawmini.server.daemon import serve

        workspace = Invocation(arguments).require_settings().workspace
        if not arguments.detach:
            workspace.trust()
        workspace.copy_schema()
        serve(workspace, ready)
    except Exception as error:
        if has_started:
            raise
        with suppress(OSError, ClawminiError):
            _log_failure(Workspace.named(arguments.workspace) or Workspace.nearest(), error)
        # A service's manager would try again without end, which is right only for what passes by itself.
        if not arguments.service or isinstance(error, Locked):
            raise
        note(f"error: {error}")


def _log_failure(workspace: Workspace, error: Exception) -> None:
    from clawmini.cli.service_manager import CANNOT_START

    line = f"{time.strftime('%F %T')} error {CANNOT_START}{' '.join(str(error).split()) or repr(error)}\n"
    workspace.prepare()  # which refuses a folder that is not private
    with open(workspace.log, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as log:
        log.write(os.fsencode(line))


def _detach() -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)


def logs(arguments: Namespace) -> None:
    path, shown = Invocation(arguments).warn().workspace.log, b""
    while True:
        text = read_file(path) or b""  # it rotates at a megabyte
        write(inert(text.removeprefix(shown).decode(errors="replace")))
        sys.stdout.flush()
        if not arguments.follow:
            return
        shown = text
        time.sleep(_POLL_SECONDS)


def url(arguments: Namespace) -> None:
    invocation = Invocation(arguments).require_settings()
    provider = invocation.settings.provider(arguments.provider)
    show(f"{invocation.gateway_url()}/{provider.name}")


def web(arguments: Namespace) -> None:
    import webbrowser
    from pathlib import Path

    invocation = Invocation(arguments).require_settings()
    url = f"{invocation.gateway_url()}/"
    show(url)
    sys.stdout.flush()
    if not arguments.no_open and sys.stdout.isatty():
        # Other users can read a browser's command line, so the token goes by way of a private file.
        door = invocation.workspace.data_file("open.html")
        write_file(door, f'<meta http-equiv="refresh" content="0; url={url}">'.encode())
        webbrowser.open(Path(door).as_uri())
