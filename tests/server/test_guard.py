import os
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from clawmini.server import log
from tests.support.client import PATHS, Client, user
from tests.support.provider import refuse

KEY = "sk-0123456789-secret"


def test_every_route_needs_the_token_a_loopback_host_and_no_foreign_origin(world):
    routes = [*world.daemon.routes.own, *(("POST", f"{api}/{path}") for api, path in PATHS.items())]
    routes += [("GET", "openai-chat/models"), ("OPTIONS", "-/send"), ("GET", "-/unknown")]
    body = {"text": "hi", "when": "1m", "messages": [user("hi")]}
    foreign = [
        {"Host": host}
        for host in ("127.site.example", "127.0.0.1.site.example", "localhost.site.example", "")
    ]
    foreign += [{"Origin": origin} for origin in ("https://site.example", "null", "http://127.0.0.1:1")]
    for method, path in routes:
        for token in ("", "/", "/" + "0" * 32, f"/{world.token[:-1]}", "/%C3%A9"):
            assert world.http(f"{token}/{path}", body, method=method).status in (400, 401)
        for headers in foreign:
            assert world.http(path, body, headers, method).status in (400, 403)
    assert len(routes) > 20
    assert (world.provider.requests, world.sql("SELECT 1 FROM messages UNION SELECT 1 FROM reminders")) == (
        [],
        [],
    )
    assert (
        world.http("-/chats", headers={"Host": "localhost:1", "Origin": "http://localhost:1"}).status == 200
    )


def test_no_key_token_or_logged_message_text_after_a_full_run_and_all_files_are_private(idle):
    (idle.folder / ".env").write_text(f"CLAWMINI_OPENAI_CHAT_API_KEY={KEY}")
    idle.configure(jobs={"j": {"cron": "@yearly", "message": "confidential"}})
    shown = [idle.cli("send", "confidential", umask=0)]
    idle.provider.usual = lambda request: refuse(401, f"{KEY} is wrong for confidential")
    shown += [idle.cli("send", "confidential", status=1), idle.cli("jobs", "run", "j", status=1)]
    for headers in ({"Authorization": f"Bearer {KEY}"}, {"x-api-key": KEY}):
        Client(idle, headers=headers).post([user("confidential")])
    idle.http(f"openai-chat/chat/completions?key={KEY}", {"messages": [user("confidential")]})
    for junk in (
        f"GET /{idle.token}/ confidential HTTP/9",
        f"GET /{idle.token}/ HTTP/1.1\r\nBad {KEY}\x00: x",
    ):
        with socket.create_connection(("127.0.0.1", idle.pidfile.port)) as connection:
            connection.sendall(f"{junk}\r\n\r\n".encode())
            connection.recv(1000)
    assert [
        c.laddr.ip for c in psutil.Process(idle.pidfile.pid).net_connections() if c.status == "LISTEN"
    ] == ["127.0.0.1"]
    shown += [idle.cli(*command.split()) for command in ("export", "status", "status --json", "jobs", "logs")]
    everything = idle.bytes_on_disk().decode("latin-1") + "".join(done.stdout + done.stderr for done in shown)
    assert "[key] is wrong" in everything
    assert KEY not in everything
    assert idle.token not in everything + str([str(r.headers) + r.path for r in idle.provider.requests])
    assert "confidential" not in idle.log()
    data = Path(idle.workspace.data)
    assert [path.name for path in (data, *data.iterdir()) if path.stat().st_mode & 0o077] == []


def test_the_log_rotates(world, monkeypatch):
    monkeypatch.setattr(log, "MOST_BYTES", 100)
    for _ in range(5):
        world.restart()
    assert sorted(path.name for path in Path(world.workspace.data).glob("daemon.log*")) == [
        "daemon.log",
        "daemon.log.1",
        "daemon.log.2",
    ]


@pytest.mark.parametrize("with_data", [False, True])
def test_a_cloned_workspace_starts_nothing_until_the_user_says_so(new_world, tmp_path, with_data):
    theirs, ours = new_world("theirs"), new_world("ours")
    remote = {"far": {"baseUrl": "https://far.example/v1"}}
    theirs.configure(jobs={"spend": {"cron": "@yearly", "message": "m"}}, providers=remote, model="echo")
    shutil.rmtree(ours.root)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (
        ["init"],
        ["add", *["-f"] * with_data, "."],
        ["commit", "-m", "m"],
        ["clone", ".", ours.root],
    ):
        subprocess.run([*git, *words], cwd=theirs.root, check=True, capture_output=True, umask=0o077)
    for command in (["send", "hi"], ["url", "far"], ["web"], ["remind", "1m", "x"], ["run", "true"]):
        assert 'names job "spend", host far.example; if you trust it, run `clawmini up`' in ours.fails(
            *command
        )
    ours.cli("history")
    assert ours.pidfile is None
    ours.cli("up")
    ours.cli("down")
    ours.cli("send", "hi")


@pytest.mark.parametrize("fault", ["mode", "link"])
def test_a_data_folder_that_is_not_private_is_never_used(idle, tmp_path, fault):
    if fault == "mode":
        os.chmod(idle.workspace.data, 0o755)
    else:
        os.symlink(shutil.move(idle.workspace.data, tmp_path / "elsewhere"), idle.workspace.data)
    for command in ("up", "history", "init"):
        assert "is not a private folder of yours" in idle.fails(command)
