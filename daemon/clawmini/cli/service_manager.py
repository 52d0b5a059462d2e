"""Describes a workspace's daemon to systemd or launchd.

Both restart a daemon that crashed or found the database locked. They leave alone one that ended with
status 0, because it was stopped or cannot start.
"""

import os
import re
import sys
import zlib
from typing import NamedTuple

from clawmini.workspace import Workspace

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

CANNOT_START = "the daemon cannot start: "  # in the log, before the cause

# Runs before Python, to say what Python cannot. Its arguments are the workspace, the log and the command.
_LAUNCHER = "; ".join([
    'test -d "$1" || { echo "$1 is gone" >&2; exit 0; }',
    "log=$2",
    "shift 2",
    '"$1" -P -c "import clawmini" && exec "$@"',
    "umask 077",
    f'echo "$(date "+%F %T") error {CANNOT_START}$1 is gone or has no clawmini;"'
    ' run \'`clawmini service install`\' >>"$log"',
    "exit 0",
])  # fmt: skip


class Service(NamedTuple):
    path: str
    text: str
    steps: dict[str, list[list[str]]]  # the service manager's commands
    without_login: str  # what a machine needs on which nobody logs in

    def run(self, step: str) -> str | None:
        """Runs the commands of a step, and returns what went wrong, if anything did."""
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
        return self.run("start") is None

    def stop(self) -> None:
        self.run("stop")


def command_in(workspace: Workspace, name: str) -> list[str]:
    # With -P, a module in the current folder cannot stand in for one of ours.
    return [sys.executable, "-P", "-m", "clawmini", "--workspace", workspace.folder, name]


def _launcher(workspace: Workspace) -> list[str]:
    serve = [*command_in(workspace, "serve"), "--service"]
    return ["/bin/sh", "-c", _LAUNCHER, "clawmini", workspace.folder, workspace.log, *serve]


def _name(workspace: Workspace) -> str:
    folder = os.path.realpath(workspace.folder)
    project = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(os.path.dirname(folder)))[:40].strip("-")
    return f"clawmini-{project or 'root'}-{zlib.crc32(os.fsencode(folder)):08x}"


def systemd(workspace: Workspace) -> Service:
    def escaped(text: str) -> str:
        text = re.sub(r"[\\\x00-\x1f]", lambda found: f"\\x{ord(found[0]):02x}", text)
        return text.replace('"', '\\"').replace("%", "%%")

    unit, systemctl = f"{_name(workspace)}.service", ["systemctl", "--user"]
    command = " ".join(f'"{escaped(word)}"' for word in _launcher(workspace)).replace("$", "$$")
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Service(
        os.path.join(config, "systemd", "user", unit),
        _UNIT.format(folder=escaped(workspace.folder), command=command),
        {
            "check": [[*systemctl, "show-environment"]],
            "install": [[*systemctl, "daemon-reload"], [*systemctl, "enable", "--now", unit]],
            "uninstall": [[*systemctl, "disable", "--now", unit]],
            "start": [[*systemctl, "start", unit]],
            "stop": [[*systemctl, "stop", unit]],
        },
        "run `loginctl enable-linger`, or the service runs only while you are logged in",
    )


def launchd(workspace: Workspace) -> Service:
    import plistlib

    label, domain = _name(workspace), f"gui/{os.getuid()}"
    path = os.path.expanduser(f"~/Library/LaunchAgents/{label}.plist")
    agent = {
        "Label": label,
        "ProgramArguments": _launcher(workspace),
        "StandardErrorPath": os.path.expanduser(f"~/Library/Logs/{label}.log"),  # as systemd has its journal
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ProcessType": "Interactive",  # or macOS throttles it, and every model call with it
    }
    return Service(
        path,
        plistlib.dumps(agent).decode(),
        {
            "check": [["launchctl", "print", domain]],
            "install": [["launchctl", "bootstrap", domain, path]],
            "uninstall": [["launchctl", "bootout", f"{domain}/{label}"]],
            "start": [["launchctl", "kickstart", f"{domain}/{label}"]],
            "stop": [["launchctl", "kill", "SIGTERM", f"{domain}/{label}"]],
        },
        "turn on automatic login, as the service runs only while you are logged in at the desktop",
    )


def service_for(workspace: Workspace) -> Service:
    return {"darwin": launchd}.get(sys.platform, systemd)(workspace)


def installed_service(workspace: Workspace) -> Service | None:
    found = service_for(workspace)
    return found if os.path.exists(found.path) else None
