import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from clawmini import resources
from tests.support.provider import Pause
from tests.support.replies import say
from tests.support.world import CLAWMINI


def test_ten_sends_at_once_start_one_daemon_even_after_a_kill(idle):
    for round_number in (1, 2):
        senders = [idle.spawn("send", f"number {n}") for n in range(10)]
        assert [sender.communicate()[1] for sender in senders] == [""] * 10
        assert (len(idle.said()), idle.log().count("is serving")) == (10 * round_number, round_number)
        idle.kill()


def test_up_status_and_down_agree_and_the_url_is_kept(idle):
    idle.cli("up")
    url = idle.cli("url", "OpenAI").stdout
    assert url == f"{idle.url('openai')}\n"
    assert "serves" in idle.fails("serve")
    (status,) = idle.objects("status")
    assert (status["workspace"], status["daemon"]["pid"]) == (str(idle.folder), idle.pidfile.pid)
    assert (status["settings"]["model"], status["sample"][-7:]) == ("openai-chat/m", "] hello")
    assert status["database_bytes"] > 0
    idle.cli("down")
    assert "stopped" in idle.cli("status").stdout
    assert "stopping" in idle.cli("logs").stdout
    assert idle.cli("url", "openai").stdout == url


def test_sigterm_keeps_a_reply_that_is_under_way_and_exits_cleanly(idle):
    slow = idle.provider.will(Pause(say("half", "more"), after="half"))
    with idle.spawn("serve") as daemon:
        assert daemon.stderr.readline().startswith("Serving")
        with idle.spawn("send", "hi") as sender:
            assert slow.reached.wait(10)
            assert sender.stdout.read(4) == "half"
            daemon.send_signal(signal.SIGTERM)
            assert (daemon.wait(20), sender.wait(20)) == (0, 1)
    assert (idle.said("assistant"), idle.outcomes()) == (["half"], ["cancelled"])


def test_a_port_that_is_taken_is_named_and_gets_no_message(idle):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        idle.configure(port=squatter.getsockname()[1])
        assert "is in use by another program" in idle.fails("send", "hi")


@pytest.mark.parametrize("version", ["0.0.1", "999.0"])
def test_a_command_replaces_an_older_daemon_and_leaves_a_newer_one(idle, tmp_path, version):
    other = tmp_path / "other" / "clawmini"
    shutil.copytree(resources.PACKAGE, other)
    for name in ("schema", "migrations"):
        shutil.copytree(resources.data_folder(name), other / name, dirs_exist_ok=True)
    (other / "__init__.py").write_text(f'__version__ = "{version}"')
    idle.cli("up", env=os.environ | {"PYTHONPATH": str(other.parent)})
    before = idle.pidfile
    idle.cli("send", "hi", status=version == "999.0")
    assert (idle.pidfile == before) == (version == "999.0")


def test_the_workspace_is_the_nearest_one_or_else_made_in_the_home_folder(tmp_path):
    def status(folder, **variables):
        options = {"cwd": folder, "env": os.environ | variables, "capture_output": True, "text": True}
        done = subprocess.run([*CLAWMINI, "status", "--json"], check=True, **options)
        return Path(json.loads(done.stdout)["workspace"]).parent, done.stderr

    (deep := tmp_path / "project/a/b").mkdir(parents=True)
    (home := tmp_path / "home").mkdir()
    assert status(deep, HOME=str(home)) == (home, f"Made a workspace in {home}/.clawmini\n")
    subprocess.run([*CLAWMINI, "init"], cwd=tmp_path / "project", check=True)
    assert status(deep) == (tmp_path / "project", "")
    assert status(deep, CLAWMINI_DIR=str(home / ".clawmini"))[0] == home
    subprocess.run(["git", "init", "-q"], cwd=home, check=True)
    (home / ".clawmini/.env").touch()
    untracked = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=home, text=True)
    assert untracked.split() == [".clawmini/.gitignore", ".clawmini/settings.json"]


def test_a_daemon_whose_workspace_is_deleted_acknowledges_nothing_and_leaves(idle):
    with idle.spawn("serve") as daemon:
        daemon.stderr.readline()
        connection = idle.open("-/chats")
        connection.getresponse().read()
        shutil.rmtree(idle.folder)
        with suppress(ConnectionError):  # it may have left already
            connection.request("POST", f"/{idle.token}/-/send", '{"text": "lost?"}')
            assert b'"done"' not in connection.getresponse().read()
        assert daemon.wait(20) == 0
    assert idle.provider.requests == []
    assert "hi" in idle.cli("send", "hi").stdout


@pytest.mark.parametrize(
    "command", [["history"], ["send", "hi"], ["chats"], ["url", "openai"], ["status"], ["jobs"], ["export"]]
)
def test_everyday_commands_import_nothing_heavy(world, command):
    world.cli("status")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *world.command(*command)[1:]], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "clawmini.cli.invocation" in imported
    assert not imported & {"pydantic", "aiohttp", "sqlite_utils", "rich", "asyncio", "msgspec"}


def test_a_folder_that_is_no_workspace_is_left_alone(tmp_path):
    (tmp_path / "main.py").touch()
    done = subprocess.run([*CLAWMINI, "--workspace", tmp_path, "history"], capture_output=True, text=True)
    assert (done.returncode, "is not a workspace" in done.stderr, os.listdir(tmp_path)) == (
        1,
        True,
        ["main.py"],
    )


def test_all_of_a_history_streams_into_a_reader_that_stops_early(idle):
    rows = (json.dumps({"role": "user", "content": f"line {n}"}) for n in range(5000))
    idle.cli("import", "-", input="\n".join(rows))
    for command in (
        ["history", "-n", "0"],
        ["export"],
        ["export", "--markdown"],
        ["sql", "select * from history"],
    ):
        with idle.spawn(*command) as process:
            assert "line 0" in process.stdout.read(1000)
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == ("", 141)


def test_a_mistyped_command_or_option_is_one_line(idle):
    assert 'did you mean "history"' in idle.cli("histroy", status=2).stderr
    assert len(idle.cli("history", "-n", "x", status=2).stderr.splitlines()) == 1
