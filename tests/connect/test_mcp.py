import json
import subprocess

import pytest

from clawmini.connect import files
from tests.connect.setups import CODEX_KEY, A, Setup, qwen_at

QWEN = json.dumps(qwen_at(A)[".qwen/settings.json"] | {"x": "OLD"})


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize(
    ("client", "name", "section", "text"),
    [
        ("claude", ".claude.json", "mcpServers", '{\n  "mcpServers": {\n    "x": {"command": "OLD"}\n  }\n}'),
        ("codex", ".codex/config.toml", "mcp_servers", '[mcp_servers]\r\n[mcp_servers.x]\r\ncommand = "OLD"'),
        ("opencode", ".config/opencode/opencode.jsonc", "mcp", '{ // mine\n  "theme": "OLD",\n}'),
        ("gemini", ".gemini/settings.json", "mcpServers", '{"theme": "OLD"}'),
        ("qwen", ".qwen/settings.json", "mcpServers", QWEN),
    ],
)
def test_the_server_is_registered_only_when_asked_and_disconnect_takes_it_out(
    user, tmp_path, monkeypatch, client, name, section, text, is_edited
):
    def entry():
        return files.dig(files.parse(name, path.read_text()), (section, "clawmini"))

    monkeypatch.setenv("GEMINI_API_KEY", "made-up")
    Setup(client, A, files=CODEX_KEY | {name: ""}).write(tmp_path)
    (path := tmp_path / name).write_bytes(text.encode())
    if is_edited:
        user.cli("connect", client)
        assert entry() is None
    assert "its provider gets" in user.cli("connect", client, "--mcp").stderr
    command = [entry()["command"], *entry()["args"]] if "args" in entry() else entry()["command"]
    assert command[-3:] == ["--workspace", str(user.folder), "mcp"]
    assert str(user.folder) in subprocess.check_output([*command[:-1], "status"], cwd="/", text=True)
    if is_edited:
        path.write_bytes(path.read_bytes().replace(b"OLD", b"NEW"))
    user.cli("disconnect", client)
    assert path.read_bytes().decode() == text.replace("OLD", "NEW" if is_edited else "OLD")


def test_the_users_own_entry_stays_and_a_client_without_mcp_is_left_alone(user, tmp_path):
    own = json.dumps({"mcpServers": {"clawmini": {"command": "mine"}}})
    (tmp_path / ".claude.json").write_text(own)
    user.cli("connect", "claude", "--mcp")
    user.cli("disconnect", "claude")
    assert (tmp_path / ".claude.json").read_text() == own
    assert "leave out --mcp" in user.fails("connect", "aider", "--mcp")
    assert "name the client" in user.fails("connect", "--mcp")
