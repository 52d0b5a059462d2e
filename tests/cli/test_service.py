import os
import plistlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from clawmini.cli import service_manager
from tests.support.world import need

AWKWARD = 'my 100% $HOME\'s "folder"'

# Stands in for systemctl: it logs each call, and starts the unit's command as systemd would.
SYSTEMCTL = """#!{python}
import pathlib, subprocess, sys
with open({log!r}, "a") as log:
    print(*sys.argv[2:4], file=log)
if sys.argv[2] == "start":
    subprocess.Popen({command!r}, env={{}}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
"""


def unit_command(text):
    line = re.search(r"^ExecStart=(.*)$", text, re.MULTILINE)[1].replace("%%", "%").replace("$$", "$")
    return [re.sub(r"\\x(..)", lambda found: chr(int(found[1], 16)), word) for word in shlex.split(line)]


def test_the_unit_passes_systemds_own_check(new_world, tmp_path):
    unit = service_manager.systemd(new_world(AWKWARD).workspace)
    (path := tmp_path / Path(unit.path).name).write_text(unit.text)
    done = subprocess.run(
        [need("systemd-analyze", "systemd"), "verify", path], capture_output=True, text=True
    )
    assert (done.returncode, path.name in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_the_command_serves_with_an_empty_environment(new_world, manager):
    world = new_world(AWKWARD)
    text = getattr(service_manager, manager)(world.workspace).text
    command = (
        unit_command(text) if manager == "systemd" else plistlib.loads(text.encode())["ProgramArguments"]
    )
    with subprocess.Popen(command, env={}, cwd="/", stderr=subprocess.PIPE) as daemon:
        assert daemon.stderr.readline().startswith(b"Serving")
        assert world.send("hi") == "reply 1"
        world.cli("down")
    assert daemon.returncode == 0  # so that neither manager restarts it


def test_each_workspace_has_a_service_of_its_own(new_world):
    assert (
        service_manager.systemd(new_world("a/app").workspace).path
        != service_manager.systemd(new_world("b/app").workspace).path
    )


@pytest.mark.skipif(sys.platform != "linux", reason="macOS uses launchd")
def test_install_up_down_status_and_uninstall_agree(idle, tmp_path, monkeypatch):
    unit, log = service_manager.systemd(idle.workspace), tmp_path / "calls"
    script = SYSTEMCTL.format(python=sys.executable, log=str(log), command=unit_command(unit.text))
    (tmp_path / "systemctl").write_text(script)
    (tmp_path / "systemctl").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CLAWMINI_OPENAI_CHAT_API_KEY", "only-here")
    idle.cli("up")
    assert "CLAWMINI_OPENAI_CHAT_API_KEY is set only in this shell" in idle.cli("service", "install").stderr
    assert Path(unit.path).read_text() == idle.cli("service", "show").stdout
    assert idle.objects("status")[0]["service"] == unit.path
    idle.cli("down")
    idle.cli("send", "hi")
    assert "Authorization" not in idle.provider.last.headers  # the service's daemon answered
    idle.cli("service", "uninstall")
    calls = [line.split()[0] for line in log.read_text().splitlines()]
    assert (calls[1:3], calls[-3:]) == (["daemon-reload", "enable"], ["stop", "start", "disable"])
    assert not os.path.exists(unit.path)


def test_without_a_service_manager_nothing_is_left_behind(idle, tmp_path):
    assert (
        "nothing was installed"
        in idle.cli("service", "install", status=1, env={"HOME": str(tmp_path), "PATH": "/nowhere"}).stderr
    )
    assert idle.objects("status")[0]["service"] is None
