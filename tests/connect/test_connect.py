import base64
import json
import os
import shutil
import socket
import subprocess
import sys

import anthropic
import pytest

from clawmini.server.routes import KEY_PREFIXES
from clawmini.settings.values import PREDEFINED
from tests.connect.setups import CODEX_KEY, A, Setup, claude_at, opencode_at, qwen_at

CLAUDE = '{\r\n\t"model": "opus",\r\n\t"env": {"ANTHROPIC_API_KEY": "sk-secret"}\r\n}'


@pytest.fixture
def settings(tmp_path):
    (path := tmp_path / ".claude/settings.json").parent.mkdir()
    path.write_bytes(CLAUDE.encode())
    path.chmod(0o644)
    return path


def states(user):
    return {row["client"]: row["state"] for row in user.objects("connect")}


@pytest.mark.parametrize("path", ["/team", "/v1/account/gateway/anthropic"])
def test_a_host_that_no_provider_has_gets_one_and_is_reached(user, settings, path):
    settings.write_text(json.dumps(claude_at(user.provider.url.replace("/v1", path))))
    assert "providers.127-0-0-1-" in user.cli("connect", "Claude Code").stdout
    url = json.loads(settings.read_text())["env"]["ANTHROPIC_BASE_URL"]
    headers = {"User-Agent": "claude-cli/2.1.0 (external, cli)"}
    with anthropic.Anthropic(base_url=url, api_key="own", default_headers=headers) as client:
        client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "hi"}])
    assert user.provider.last.path == f"{path}/v1/messages"
    assert user.said() == ["hi"]


@pytest.mark.parametrize("text", ['{\n  # "mine", }\n  "model": "echo"\n}', '{"Providers": {}}'])
def test_a_provider_is_added_to_settings_however_they_are_written(user, settings, text):
    settings.write_text(json.dumps(claude_at("https://b.example")))
    (user.folder / "settings.json").write_text(text)
    user.cli("connect", "claude")
    assert list(user.objects("status")[0]["settings"]["providers"]) == ["b-example"]
    assert (user.folder / "settings.json").read_text().count("#") == text.count("#")


def test_connect_shows_its_changes_and_no_secret(user, settings):
    done = user.cli("connect", "claude")
    assert done.stdout.splitlines() == [
        str(settings),
        "  + env.CLAUDE_CODE_GATEWAY_HINT_HEADERS = 1",
        f"  + env.ANTHROPIC_BASE_URL = {user.url('anthropic@claude').replace(user.token, 'TOKEN')}",
    ]
    assert "needs `clawmini up`" in done.stderr  # there is no service manager
    assert (settings.stat().st_mode & 0o777, states(user)["claude"]) == (0o600, "connected")
    assert b"sk-secret" not in (settings.parents[1] / ".local/state/clawmini/claude.json").read_bytes()


def test_connect_installs_the_service(user, settings, programs):
    serve = subprocess.list2cmdline(user.command("serve"))
    for name in ("systemctl", "launchctl"):
        (programs / name).write_text(f'#!/bin/sh\ncase "$*" in *start*) {serve} >/dev/null 2>&1 & esac\n')
    user.stop()
    user.cli("connect", "claude")
    assert os.path.exists(user.objects("status")[0]["service"])


def test_a_symbolic_link_stays_one(user, settings, tmp_path):
    settings.symlink_to(settings.rename(tmp_path / "kept.json"))
    user.cli("connect", "claude")
    assert user.token in (tmp_path / "kept.json").read_text()
    user.cli("disconnect", "claude")
    assert (settings.is_symlink(), settings.read_bytes(), settings.stat().st_mode & 0o777) == (
        True, CLAUDE.encode(), 0o644,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("client", "name", "text"),
    [
        ("claude", ".claude/settings.json", '{\n  "model": "OLD"\n}\n'),
        ("claude", ".claude/settings.json", '\ufeff{"env": {"X": "OLD"}}'),
        ("codex", ".codex/config.toml", '#:schema x\n# mine\nmodel = "OLD"\n\n[tui]\n'),
        ("codex", ".codex/config.toml", f"# {A}\r\nopenai_base_url = '{A}' # OLD"),
        ("opencode", ".config/opencode/opencode.jsonc", '{ // mine\n  /* "x": 1 */\n  "theme": "OLD",\n}'),
        ("pi", ".pi/agent/models.json", '{\n    "providers": {\n        // OLD\n    }\n}\n'),
        ("gemini", ".gemini/.env", "# OLD\nX=1\n"),
        ("qwen", ".qwen/settings.json", json.dumps(qwen_at(A)[".qwen/settings.json"] | {"x": "OLD"})),
        ("aider", ".aider.conf.yml", f'model: OLD\nopenai-api-base: "{A}"\n'),
    ],
)
def test_edits_made_while_connected_are_kept(user, tmp_path, monkeypatch, client, name, text):
    monkeypatch.setenv("GEMINI_API_KEY", "made-up")
    Setup(client, A, files=CODEX_KEY | {name: ""}).write(tmp_path)
    (path := tmp_path / name).write_bytes(text.encode())
    user.cli("connect", client)
    assert user.token in path.read_text()
    path.write_bytes(path.read_bytes().replace(b"OLD", b"NEW"))
    user.cli("disconnect", client)
    assert path.read_bytes().decode() == text.replace("OLD", "NEW")


def test_a_file_that_the_client_has_rewritten_loses_only_our_keys(user, tmp_path):
    user.cli("connect", "claude")
    path = tmp_path / ".claude/settings.json"
    values = json.loads(path.read_text())
    path.write_text(json.dumps({"model": "opus", "env": {"A": "1"} | values["env"]}, indent=4))
    user.cli("disconnect", "claude")
    assert path.read_text() == json.dumps({"model": "opus", "env": {"A": "1"}}, indent=4)


def test_a_url_that_the_user_has_replaced_stays(user, settings):
    user.cli("connect", "claude")
    settings.write_text(settings.read_text().replace(user.url("anthropic@claude"), A))
    assert states(user)["claude"] == "connected, but not in effect"
    user.cli("disconnect", "claude")
    assert json.loads(settings.read_text())["env"] == {
        "ANTHROPIC_API_KEY": "sk-secret",
        "ANTHROPIC_BASE_URL": A,
    }


def test_connecting_again_follows_a_new_port_and_can_be_undone_without_the_workspace(user, settings):
    user.cli("connect", "claude")
    assert user.cli("connect", "claude").stdout == ""
    user.stop()
    with socket.create_server(("127.0.0.1", 0)) as free:
        user.configure(port=free.getsockname()[1])
    assert states(user)["claude"] != "connected"
    user.cli("connect", "claude")
    assert json.loads(settings.read_text())["env"]["ANTHROPIC_BASE_URL"] == user.url("anthropic@claude")
    user.cli("down")
    shutil.rmtree(user.folder)
    user.cli("disconnect", "claude")
    assert (settings.read_bytes(), settings.stat().st_mode & 0o777) == (CLAUDE.encode(), 0o644)
    assert "has not changed" in user.cli("disconnect", "claude").stderr


@pytest.mark.parametrize("kind", ["tracked", "not yet added", "linked", "bare"])
def test_the_token_is_kept_out_of_repositories(user, settings, tmp_path, kind):
    if kind == "linked":
        (tmp_path / "dotfiles").mkdir()
        settings.symlink_to(settings.rename(tmp_path / "dotfiles/claude.json"))
    where = {"linked": "-C dotfiles", "bare": "--git-dir=.cfg --work-tree=."}.get(kind, "")
    subprocess.run(f"git {where} init -q", shell=True, check=True)
    if kind != "not yet added":
        subprocess.run(f"git {where} add {settings.resolve()}", shell=True, check=True)
    assert "is in a git repository" in user.fails("connect", "claude")
    assert settings.read_bytes() == CLAUDE.encode()


def test_a_file_that_git_ignores_can_be_connected(user, settings, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    (tmp_path / ".gitignore").write_text("*\n")
    user.cli("connect", "claude")
    assert user.token in settings.read_text()


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b'{\n"env": {', "line 2"),
        ("{}".encode("utf-16"), "not in UTF-8"),
        (b"[]", "does not hold keys"),
        (b'{"env": []}', "cannot set env.ANTHROPIC_BASE_URL"),
        (b'{"env": {"ANTHROPIC_BASE_URL": "https://me:secret@a.example"}}', "no password"),
        (b'{"env": {"ANTHROPIC_BASE_URL": "https://a.example:x"}}', "not a plain URL"),
        (b'{"env": {"ANTHROPIC_BASE_URL": "https://[host]"}}', "not a plain URL"),
        (b'{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1/%s/x"}}' % (b"a" * 32), "another workspace"),
        (b'{"env": {"HTTPS_PROXY": "http://a.example"}}', "add 127.0.0.1 to NO_PROXY"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left_alone(user, settings, content, error):
    settings.write_bytes(content)
    line = user.fails("connect", "claude")
    assert (error in line, "secret" in line, settings.read_bytes()) == (True, False, content), line
    assert "connected" not in states(user)["claude"].removeprefix("not connected")


def test_a_proxy_in_the_shell_must_exempt_loopback(user, settings):
    proxy = os.environ | {"http_proxy": "http://a.example"}
    assert "http_proxy in the environment" in user.fails("connect", "claude", env=proxy)
    user.cli("connect", "claude", env=proxy | {"NO_PROXY": "x, 127.0.0.1"})


def test_a_read_only_file_is_left_alone(user, settings):
    settings.chmod(0o444)
    assert "read-only" in user.fails("connect", "claude")


def test_a_read_only_file_is_left_alone_also_if_it_gets_no_token(user, settings):
    settings.write_text(json.dumps(claude_at("https://b.example")))
    (user.folder / "settings.json").chmod(0o444)
    assert "read-only" in user.fails("connect", "claude")


def test_a_hard_link_is_not_broken(user, settings, tmp_path):
    os.link(settings, tmp_path / "kept.json")
    assert "hard link" in user.fails("connect", "claude")
    assert settings.samefile(tmp_path / "kept.json")


def test_connecting_again_from_the_clients_own_shell_keeps_it_connected(user, settings):
    user.cli("connect", "claude")
    before = settings.read_text()
    user.cli("connect", "claude", "--mcp", env=os.environ | json.loads(before)["env"])
    assert settings.read_text() == before


def test_a_url_that_only_run_has_set_is_no_connection(user, settings):
    under_run = os.environ | {"ANTHROPIC_BASE_URL": user.url("anthropic@claude")}
    assert "not in a file of yours" in user.fails("connect", "claude", env=under_run)


def test_a_url_for_one_client_does_not_count_for_another(user, tmp_path):
    (tmp_path / ".env").write_text(f"OPENAI_BASE_URL={A}\n")
    user.cli("connect", "qwen")
    assert states(user)["aider"] == "not connected"
    assert json.loads(user.cli("run", "aider").stdout)["urls"] == [user.url("a@aider/v1")]
    assert "is connected for qwen" in user.cli("connect", "aider").stderr


def test_a_shared_file_stays_private_while_it_holds_the_token(user, tmp_path):
    (shared := tmp_path / ".env").write_text(text := f"GEMINI_API_KEY=made-up\nOPENAI_BASE_URL={A}\n")
    shared.chmod(0o644)
    user.cli("connect", "gemini")
    user.cli("connect", "qwen")
    user.cli("disconnect", "gemini")
    assert (user.token in shared.read_text(), shared.stat().st_mode & 0o777) == (True, 0o600)
    user.cli("disconnect", "qwen")
    assert shared.read_text() == text


def test_disconnect_names_a_gateway_url_that_it_did_not_write(user, settings):
    settings.write_text(json.dumps(claude_at(user.url("anthropic"))))
    user.cli("connect", "claude")
    assert f"{settings} still names the gateway" in user.cli("disconnect", "claude").stderr


def test_if_one_file_cannot_be_written_none_is(user, tmp_path):
    (tmp_path / ".env").write_text("GEMINI_API_KEY=made-up\n")
    (tmp_path / ".gemini").touch()  # where a folder is needed
    assert ".gemini" in user.fails("connect", "gemini")
    assert (tmp_path / ".env").read_text() == "GEMINI_API_KEY=made-up\n"
    assert states(user)["gemini"] == "not connected"


def test_provider_replaces_a_default_but_not_a_subscription_or_a_set_url(user, settings):
    user.configure(providers={"own": {"baseUrl": A, "api": "anthropic"}})
    words = ("run", "--provider", "own", "claude")
    assert json.loads(user.cli(*words).stdout)["urls"] == [user.url("own@claude/v1")]
    settings.write_text("{}")
    assert "not set up for own" in user.fails(*words)
    settings.write_text(json.dumps({"apiKeyHelper": "x"} | claude_at("https://b.example")))
    assert "does not lead to own" in user.fails(*words)
    assert '"b-example": {"baseUrl": "https://b.example"}' in user.fails("run", "claude")


def test_run_leaves_a_connected_client_as_it_is(user, tmp_path):
    Setup("qwen", A, files=qwen_at(A)).write(tmp_path)
    user.cli("connect", "qwen")
    assert json.loads(user.cli("run", "qwen").stdout) == {"urls": [user.url("a@qwen/v1")], "words": []}


def test_run_overrides_a_section_that_is_no_object(user, settings):
    variables = os.environ | {"OPENAI_API_KEY": "made-up", "OPENCODE_CONFIG_CONTENT": '{"provider": null}'}
    assert user.url("openai@opencode") in user.cli("run", "opencode", env=variables).stdout
    settings.write_text(json.dumps(claude_at(A)))
    assert user.url("a@claude") in user.cli("run", "claude", "--settings", '{"env": "x"}').stdout


def test_run_sets_only_what_the_client_needs(user, programs):
    (programs / "aider").write_text(f"#!{sys.executable}\nimport sys\nprint(open(sys.argv[2]).read())")
    done = user.cli("run", "aider", env=os.environ | {"DEEPSEEK_API_KEY": "made-up"})
    assert done.stdout.split() == [f"DEEPSEEK_API_BASE={user.url('deepseek@aider/beta')}"]


def test_run_refuses_aider_on_files_of_a_repository_with_other_settings(user, tmp_path):
    Setup("aider", A, files={"project/.env": f"OPENAI_API_BASE={A}"}).write(tmp_path)
    assert "start it in that folder" in user.fails("run", "aider", "project/src/new.py")


def test_only_the_clients_own_requests_are_stamped_and_the_rest_are_counted(world):
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    for agent in ("opencode/1.19", "OpenAI/Python 2.0", "OpenAI/Python 2.0"):
        world.http("openai-chat@opencode/chat/completions", body, {"User-Agent": agent})
    assert [request.texts for request in world.provider.requests] == [
        ["[2026-03-30 09:07 EDT] hi"],
        ["hi"],
        ["hi"],
    ]
    assert world.said() == ["hi"]
    counted = "openai-python: 2 request(s), the last at 2026-03-30 09:07:00; it came from another program"
    status, listed = world.cli("status").stdout, world.cli("connect")
    assert (counted in status, "opencode: 2026-03-30 09:07:00" in status, counted in listed.stderr) == (
        True,
    ) * 3
    assert "opencode  not connected  2026-03-30 09:07:00  0" in listed.stdout


@pytest.mark.parametrize(
    ("agent", "body", "said"),
    [
        ("opencode/1.19", {"messages": [{"role": "user", "content": "hi"}]}, []),
        ("opencode/1.19", {"messages": 1}, ["note: requests from opencode passed unstamped"]),
        ("curl/8", {"messages": []}, ["warning: no model request from opencode", "note: requests from curl"]),
    ],
)
def test_run_says_at_exit_what_was_not_stamped(new_world, programs, monkeypatch, agent, body, said):
    world = new_world().start()
    (programs / "opencode").write_text(
        f"#!{sys.executable}\nimport json, os\nfrom urllib.request import Request, urlopen\n"
        "(provider,) = json.loads(os.environ['OPENCODE_CONFIG_CONTENT'])['provider'].values()\n"
        "url = provider['options']['baseURL'] + '/chat/completions'\n"
        f"urlopen(Request(url, {json.dumps(body).encode()}, {{'User-Agent': {agent!r}}})).read()"
    )
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", json.dumps(opencode_at(world.provider.url)))
    lines = world.cli("run", "opencode").stderr.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, said, strict=True)] == said


GOOGLE = "generativelanguage.googleapis.com"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    ("host", "headers", "query", "is_sent"),
    [
        ("api.anthropic.com", {"x-api-key": "sk-ant-api03-made-up"}, "", True),
        ("api.anthropic.com", bearer("sk-ant-oat01-made-up"), "", True),
        ("api.anthropic.com", bearer("other-hosts") | {"x-api-key": "sk-ant-api03-made-up"}, "", False),
        ("api.anthropic.com", {"x-api-key": "other-hosts"}, "", False),
        ("api.openai.com", bearer("sk-proj-made-up"), "", True),
        ("api.openai.com", bearer("sk-madeT3BlbkFJup"), "", True),
        ("api.openai.com", bearer("sk-0123abcd"), "", False),
        ("api.openai.com", bearer("sk-or-v1-made-up"), "", False),
        ("api.openai.com", bearer("eyJ.a.sign-in"), "", False),
        ("chatgpt.com", bearer("eyJ.a.sign-in"), "", True),
        ("chatgpt.com", bearer("sk-proj-made-up"), "", False),
        (GOOGLE, {"x-goog-api-key": "AIzaMadeUp"}, "", True),
        (GOOGLE, {}, "?key=AQ.made-up", True),
        (GOOGLE, {"x-goog-api-key": "sk-0123abcd"}, "", False),
        (GOOGLE, {}, "?key=sk-0123abcd", False),
    ],
)
def test_another_hosts_key_does_not_follow_a_connected_url(world, monkeypatch, host, headers, query, is_sent):
    monkeypatch.setitem(KEY_PREFIXES, "127.0.0.1", KEY_PREFIXES[host])  # the mock stands in for that host
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    response = world.http(f"openai-chat@codex/chat/completions{query}", body, headers)
    assert len(world.provider.requests) == is_sent
    assert (b"clawmini disconnect codex" in response.body) != is_sent
    assert world.http(f"openai-chat/chat/completions{query}", body, headers).status == 200  # set by hand


def token_for(audience):
    claims = base64.urlsafe_b64encode(json.dumps({"aud": [audience]}).encode()).decode().rstrip("=")
    return f"eyJhbGciOiJSUzI1NiJ9.{claims}.made-up"


@pytest.mark.parametrize(
    ("key", "proxy", "is_sent"),
    [
        (token_for("https://127.0.0.1/v1"), None, True),
        (token_for("https://cognitiveservices.azure.com"), None, False),
        ("eyJ", None, False),
        ("proxy-managed", "a proxy", True),
        ("sk-proxy-managed", "a proxy", True),
        ("proxy-managed", None, False),
        ("sk-0123abcd", "a proxy", False),
        ("kQmZrTwXbNvLpYsD", "a proxy", False),
    ],
)
def test_a_token_for_that_host_and_a_sandboxs_placeholder_pass(world, monkeypatch, key, proxy, is_sent):
    monkeypatch.setitem(KEY_PREFIXES, "127.0.0.1", KEY_PREFIXES["api.openai.com"])
    monkeypatch.setattr("clawmini.server.routes.proxy_for", lambda provider: proxy)
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    assert world.http("openai-chat@pi/chat/completions", body, bearer(key)).status == (
        200 if is_sent else 400
    )
    assert len(world.provider.requests) == is_sent


def test_the_guarded_hosts_are_those_of_the_built_in_providers():
    assert {PREDEFINED[name].host for name in ("anthropic", "openai", "gemini")} < KEY_PREFIXES.keys()


@pytest.mark.parametrize("provider_name", ["openai", "anthropic"])
def test_a_base_url_that_is_set_later_overrides_opencodes_connection(
    user, tmp_path, monkeypatch, provider_name
):
    variable = f"{provider_name.upper()}_BASE_URL"
    monkeypatch.setenv(f"{provider_name.upper()}_API_KEY", "made-up")
    user.cli("connect", "opencode")
    written = json.loads((tmp_path / ".config/opencode/opencode.json").read_text())
    assert list(written["provider"][provider_name]["options"]) == [f"baseURL{{env:{variable}}}"]
    assert states(user)["opencode"] == "connected"
    monkeypatch.setenv(variable, A)
    assert states(user)["opencode"] == "connected, but not in effect"
    assert json.loads(user.cli("run", "opencode").stdout)["urls"] == [user.url("a@opencode/v1")]


def test_run_keeps_codexs_temporary_profile_out_of_a_repository(user, tmp_path):
    Setup("codex", A, files=CODEX_KEY).write(tmp_path)
    subprocess.run(["git", "init", "-q", ".codex"], check=True)
    assert "have git ignore clawmini-*.config.toml" in user.fails("run", "codex")
    assert list(tmp_path.glob(".codex/clawmini-*")) == []
    (tmp_path / ".codex/.gitignore").write_text("clawmini-*.config.toml\n")
    assert user.url("openai@codex") in user.cli("run", "codex").stdout


def test_git_does_not_see_runs_temporary_files_if_tmpdir_is_in_a_repository(user, programs, tmp_path):
    subprocess.run(["git", "init", "-q", "tmp"], check=True)
    (programs / "aider").write_text('#!/bin/sh\ncat "$2"; git -C tmp status --porcelain\n')
    variables = os.environ | {"OPENAI_API_KEY": "made-up", "TMPDIR": str(tmp_path / "tmp")}
    assert user.cli("run", "aider", env=variables).stdout.split() == [
        f"OPENAI_API_BASE={user.url('openai@aider/v1')}"
    ]
