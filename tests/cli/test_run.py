import json
import os
import shlex
import signal
import subprocess
import sys

import pexpect
import pytest

from clawmini.server import pidfile
from tests.support.provider import Provider
from tests.support.world import until

PRINT_ENVIRONMENT = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
ASK = """
import dotenv, openai
dotenv.load_dotenv(".env")
client = openai.OpenAI(api_key="made-up")
client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])
"""


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def environment(world, *options, **variables):
    return json.loads(world.cli("run", *options, "--", *PRINT_ENVIRONMENT, env=os.environ | variables).stdout)


def routes(world, *options, **variables):
    found = environment(world, *options, **variables).items()
    return {name: url.removeprefix(world.url()) for name, url in found if url.startswith(world.url())}


def test_a_named_provider_gets_the_variables_of_its_api_only(idle):
    assert routes(idle, "--provider", "deepseek") == {
        "OPENAI_BASE_URL": "deepseek",
        "OPENAI_API_BASE": "deepseek",
    }
    assert routes(idle, "--provider", "anthropic") == {
        "ANTHROPIC_BASE_URL": "anthropic",
        "ANTHROPIC_API_BASE": "anthropic",
    }


def test_a_variable_that_is_set_keeps_its_destination_and_its_twin_stays_unset(idle):
    assert routes(idle, OPENAI_API_BASE="https://api.deepseek.com/v1/") == {"OPENAI_API_BASE": "deepseek/v1"}
    assert routes(idle, OPENAI_BASE_URL=idle.url("ollama")) == {"OPENAI_BASE_URL": "ollama"}


@pytest.mark.parametrize(
    ("words", "variables", "error"),
    [
        (["true"], {}, "name the provider"),
        (["true"], {"OPENAI_BASE_URL": ""}, "name the provider"),
        (["true"], {"ANTHROPIC_BASE_URL": "https://x.example"}, "a URL that no provider has"),
        (["--provider", "openai", "true"], {"OPENAI_API_BASE": "https://api.deepseek.com"}, "not lead to"),
        (["--provider", "opnai", "true"], {}, 'did you mean "openai"'),
        (["--provider", "openai", "no-such-program"], {}, "cannot run no-such-program"),
    ],
)
def test_run_refuses_rather_than_guess(idle, words, variables, error):
    assert error in idle.fails("run", *words, env=os.environ | variables)


def test_a_script_with_its_own_dotenv_keeps_its_host(idle, tmp_path):
    with Provider() as own_host:
        (tmp_path / ".env").write_text(f"OPENAI_BASE_URL={own_host.url}\n")
        variables = os.environ | {"OPENAI_API_BASE": idle.provider.url}
        idle.cli("run", "--", sys.executable, "-c", ASK, env=variables, cwd=tmp_path)
        assert (len(own_host.requests), len(idle.provider.requests)) == (1, 0)


def test_a_proxy_does_not_see_requests_to_the_gateway(idle, tmp_path):
    with Provider() as proxy:
        variables = os.environ | {"HTTP_PROXY": proxy.url.removesuffix("/v1")}
        idle.cli("run", "--provider", "openai-chat", sys.executable, "-c", ASK, env=variables, cwd=tmp_path)
        assert (len(proxy.requests), idle.said()) == (0, ["hi"])


@pytest.mark.parametrize(
    ("given", "upper", "lower"),
    [
        ({"NO_PROXY": "a.example"}, "a.example,127.0.0.1,localhost", "a.example,127.0.0.1,localhost"),
        ({"NO_PROXY": "localhost, a", "no_proxy": "b"}, "localhost,a,127.0.0.1", "b,127.0.0.1,localhost"),
        ({"no_proxy": "*"}, "*", "*"),
    ],
)
def test_hosts_that_bypassed_the_proxy_still_do(idle, given, upper, lower):
    found = environment(idle, "--provider", "openai", **given)
    assert (found["NO_PROXY"], found["no_proxy"]) == (upper, lower)


def test_the_commands_exit_status_is_kept(idle):
    assert idle.cli("run", "--provider", "echo", "sh", "-c", "echo out; exit 3", status=3).stdout == "out\n"


def test_a_daemon_that_dies_comes_back_and_one_that_is_stopped_does_not(idle):
    with idle.spawn("run", "--provider", "echo", "sh", "-c", "echo ready; cat", stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "ready\n"
        first = idle.pidfile
        os.kill(first.pid, signal.SIGKILL)
        until(lambda: (now := idle.pidfile) and now.pid != first.pid and now.port == first.port)
        idle.cli("down")
        assert not pidfile.has_crashed(idle.workspace)
        run.communicate()
    assert (run.returncode, idle.pidfile) == (0, None)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_command_and_run_ends_as_it_did(idle, number):
    words = ("run", "--provider", "echo", "sh", "-c", "echo ready; exec cat")
    with idle.spawn(*words, stdin=subprocess.PIPE, start_new_session=True) as run:
        assert run.stdout.readline() == "ready\n"
        run.send_signal(number)
        assert (run.wait(60), run.stdout.read()) == (-number, "")


def test_in_a_terminal_ctrl_c_arrives_once_and_the_command_can_suspend_itself(idle, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import os, signal\n"
        "seen = []\n"
        "signal.signal(signal.SIGINT, lambda *_: (seen.append(1), os.write(1, b'interrupted')))\n"
        "input('ready')\n"
        "os.kill(os.getpid(), signal.SIGTSTP)\n"
        "print('interrupts:', len(seen))\n"
    )
    shell = pexpect.spawn("bash", ["--norc"], encoding="utf-8", timeout=60)
    shell.sendline(shlex.join(idle.command("run", "--provider", "echo", sys.executable, script)))
    for expected, keys in [
        ("ready", "\x03"),
        ("interrupted", "\n"),
        ("Stopped", "fg\n"),
        ("interrupts: 1", ""),
    ]:
        shell.expect(expected)
        shell.send(keys)
    shell.close()


def test_run_says_so_if_no_request_came_through(idle, tmp_path):
    words = ("run", "--provider", "openai-chat")
    assert idle.cli(*words, sys.executable, "-c", ASK, cwd=tmp_path).stderr == ""
    assert idle.cli(*words, "true").stderr == "warning: no model request came through the gateway\n"
