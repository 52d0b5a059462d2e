"""`service`: a systemd user unit or a launchd agent for each workspace.

Both restart a daemon that crashed, and leave alone one that was stopped.
"""

import os
import re
import sys
import time
import zlib
from argparse import Namespace
from typing import NamedTuple

from clawmini.cli import control
from clawmini.cli.context import Context
from clawmini.cli.output import note, write
from clawmini.errors import ClawminiError
from clawmini.workspace import Workspace, write_file

_UNIT = """\
[Unit]
Description=clawmini for {folder}
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=3

[Install]
WantedBy=default.target
"""
_FROM_THE_SHELL = ("HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE", "TZ")


class Service(NamedTuple):
    path: str
    text: str
    steps: dict[str, list[list[str]]]  # the service manager's commands

    def do(self, step: str) -> str | None:
        """What went wrong, if anything did."""
        import subprocess

        for command in self.steps[step]:
            try:
                done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            except OSError as error:
                return f"cannot run {command[0]}: {error.strerror}"
            if done.returncode:
                return f"`{' '.join(command[:3])}` failed: {' '.join(done.stderr.split())}"
        return None

    def start(self) -> bool:
        return self.do("start") is None

    def stop(self) -> None:
        self.do("stop")


def _name(workspace: Workspace) -> str:
    folder = os.path.realpath(workspace.folder)
    project = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(os.path.dirname(folder)))[:40].strip("-")
    return f"clawmini-{project or 'root'}-{zlib.crc32(os.fsencode(folder)):08x}"


def systemd(workspace: Workspace) -> Service:
    def escaped(text: str) -> str:
        return re.sub(r'[\\"\x00-\x1f]', lambda found: f"\\x{ord(found[0]):02x}", text).replace("%", "%%")

    unit, control_ = f"{_name(workspace)}.service", ["systemctl", "--user"]
    program, *words = map(escaped, control.serve_command(workspace))
    command = " ".join(f'"{word}"' for word in [program, *(word.replace("$", "$$") for word in words)])
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Service(
        os.path.join(config, "systemd", "user", unit),
        _UNIT.format(folder=escaped(workspace.folder), command=command),
        {
            "install": [[*control_, "daemon-reload"], [*control_, "enable", "--now", unit]],
            "uninstall": [[*control_, "disable", "--now", unit]],
            "start": [[*control_, "start", unit]],
            "stop": [[*control_, "stop", unit]],
        },
    )


def launchd(workspace: Workspace) -> Service:
    import plistlib

    label, domain = _name(workspace), f"gui/{os.getuid()}"
    path = os.path.expanduser(f"~/Library/LaunchAgents/{label}.plist")
    agent = {
        "Label": label,
        "ProgramArguments": control.serve_command(workspace),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ProcessType": "Interactive",  # or macOS throttles it, and every model call with it
    }
    return Service(
        path,
        plistlib.dumps(agent).decode(),
        {
            "install": [["launchctl", "bootstrap", domain, path]],
            "uninstall": [["launchctl", "bootout", f"{domain}/{label}"]],
            "start": [["launchctl", "kickstart", f"{domain}/{label}"]],
            "stop": [["launchctl", "kill", "SIGTERM", f"{domain}/{label}"]],
        },
    )


def _service(workspace: Workspace) -> Service:
    return {"darwin": launchd}.get(sys.platform, systemd)(workspace)


def installed_service(workspace: Workspace) -> Service | None:
    found = _service(workspace)
    return found if os.path.exists(found.path) else None


def service(arguments: Namespace) -> None:
    context = Context(arguments)
    if arguments.action == "install":
        _install(context.require_settings())
        return
    workspace = context.warn().workspace
    ours, installed = _service(workspace), installed_service(workspace)
    if arguments.action == "show":
        note(f"{ours.path} ({'installed' if installed else 'not installed'})")
        write(ours.text)
    elif installed:
        if problem := installed.do("uninstall"):
            note(f"warning: {problem}")
        os.unlink(installed.path)
        note(f"Removed {installed.path}")
    else:
        note("No service is installed for this workspace")


def _install(context: Context) -> None:
    workspace = context.workspace
    ours = _service(workspace)
    for line in _missing_in_a_service(context):
        note(f"warning: {line}")
    workspace.trust()
    is_replaced = os.path.exists(ours.path) and ours.do("uninstall") is None
    was_running = control.stop(workspace)
    os.makedirs(os.path.dirname(ours.path), exist_ok=True)
    write_file(ours.path, ours.text.encode())
    deadline = time.monotonic() + 10 * is_replaced  # launchd takes some seconds to let go of the old one
    while (problem := ours.do("install")) and time.monotonic() < deadline:
        time.sleep(0.5)
    if problem:
        os.unlink(ours.path)
        if was_running:
            control.running_daemon(context)
        raise ClawminiError(f"{problem}; nothing was installed")
    control.running_daemon(context)
    note(f"Installed {ours.path}; the daemon is running, and starts at login")


def _missing_in_a_service(context: Context) -> list[str]:
    from clawmini.settings.keys import keys_in_file

    variable = context.settings.resolve(context.settings.model)[0].key_variable
    lines = [
        f"a service does not get {name} from this shell" for name in _FROM_THE_SHELL if os.environ.get(name)
    ]
    if os.environ.get(variable) and variable not in keys_in_file(context.workspace):
        lines.append(f"{variable} is set only in this shell; put it in {context.workspace.keys}")
    return lines
