import os
import plistlib
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import venv
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import pytest

from clawmini.cli import service_manager
from tests.support.world import ROOT, need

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


def command_of(world, manager):
    text = getattr(service_manager, manager)(world.workspace).text
    return unit_command(text) if manager == "systemd" else plistlib.loads(text.encode())["ProgramArguments"]


@pytest.fixture
def systemctl(tmp_path, monkeypatch):
    """Puts the stand-in on the PATH, to run a command. Returns its log."""

    def install(command):
        log = tmp_path / "calls"
        (tmp_path / "systemctl").write_text(
            SYSTEMCTL.format(python=sys.executable, log=str(log), command=command)
        )
        (tmp_path / "systemctl").chmod(0o700)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        return log

    return install


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_the_command_serves_with_an_empty_environment(new_world, manager):
    world = new_world(AWKWARD)
    with subprocess.Popen(command_of(world, manager), env={}, cwd="/", stderr=subprocess.PIPE) as daemon:
        assert daemon.stderr.readline().startswith(b"Serving")
        assert (world.send("hi"), world.pidfile.pid) == ("reply 1", daemon.pid)
        world.cli("down")
    assert daemon.returncode == 0  # so that neither manager restarts it


@pytest.fixture(params=["Python", "package", "dependency", "port", "database", "settings"])
def broken(request, new_world, tmp_path, monkeypatch):
    """A workspace whose service cannot start, and words of the cause."""
    world, python = new_world(AWKWARD), tmp_path / "environment/bin/python"
    if request.param in ("package", "dependency"):
        venv.create(python.parents[1], symlinks=True)
    if request.param == "dependency":
        next(python.parents[1].glob("lib/*/site-packages")).joinpath("ours.pth").write_text(f"{ROOT}/daemon")
    if request.param in ("Python", "package", "dependency"):
        serve = [str(python), *service_manager.command_in(world.workspace, "serve")[1:]]
        monkeypatch.setattr(service_manager, "command_in", lambda *_: serve)
    elif request.param == "port":
        world.configure(port=int(world.provider.url.split(":")[2].partition("/")[0]))
    elif request.param == "database":
        Path(world.workspace.database).write_text("not a database" * 100)
    else:
        world.settings_file.write_text("{")
    gone = f"{python} is gone or has no clawmini; run `clawmini service install`"
    causes = {
        "dependency": "No module named",
        "port": "is in use",
        "database": "not a database",
        "settings": "line 1",
    }
    return world, causes.get(request.param, gone)


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_a_service_that_cannot_start_logs_why_and_is_not_restarted(broken, manager):
    world, cause = broken
    assert subprocess.run(command_of(world, manager), env={}, cwd="/", capture_output=True).returncode == 0
    (line,) = world.cli("logs").stdout.splitlines()
    assert re.fullmatch(r"[-\d]{10} [:\d]{8} error the daemon cannot start: .*", line)
    assert cause in line


def test_a_service_that_finds_the_database_locked_is_restarted(idle):
    idle.cli("status")
    script = """
        from clawmini import cli
        from clawmini.history import database
        database.connect.__kwdefaults__["wait"] = 0.1
        cli.main()
    """
    command = [sys.executable, "-c", dedent(script), "--workspace", idle.folder, "serve", "--service"]
    with closing(sqlite3.connect(idle.workspace.database)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert subprocess.run(command, capture_output=True).returncode == 1
    assert "another program has kept it locked" in idle.log()


@pytest.mark.skipif(sys.platform != "linux", reason="macOS uses launchd")
def test_a_command_says_why_the_service_cannot_start(broken, systemctl):
    world, cause = broken
    systemctl(command_of(world, "systemd"))
    (unit := Path(service_manager.systemd(world.workspace).path)).parent.mkdir(parents=True)
    unit.touch()
    assert cause in world.fails("send", "hi")


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_a_service_whose_workspace_is_gone_makes_nothing(new_world, manager):
    command = command_of(world := new_world(AWKWARD), manager)
    shutil.rmtree(world.root)
    done = subprocess.run(command, env={}, cwd="/", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, f"{world.folder} is gone\n")
    world.cli("service", "uninstall")
    assert not world.root.exists()


def test_each_workspace_has_a_service_of_its_own(new_world):
    assert (
        service_manager.systemd(new_world("a/app").workspace).path
        != service_manager.systemd(new_world("b/app").workspace).path
    )


@pytest.mark.skipif(sys.platform != "linux", reason="macOS uses launchd")
def test_install_up_down_status_and_uninstall_agree(idle, systemctl, monkeypatch):
    unit, log = service_manager.systemd(idle.workspace), systemctl(command_of(idle, "systemd"))
    monkeypatch.setenv("CLAWMINI_OPENAI_CHAT_API_KEY", "only-here")
    idle.cli("up")
    said = idle.cli("service", "install").stderr
    assert "CLAWMINI_OPENAI_CHAT_API_KEY is set only in this shell" in said
    assert "loginctl enable-linger" in said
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
        "nothing was installed. On a machine where nobody logs in"
        in idle.cli("service", "install", status=1, env={"HOME": str(tmp_path), "PATH": "/nowhere"}).stderr
    )
    assert idle.objects("status")[0]["service"] is None
