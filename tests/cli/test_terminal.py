import os
from contextlib import closing

import pexpect
import pytest

from tests.support.client import stamped
from tests.support.provider import Pause, refuse
from tests.support.replies import say
from tests.support.world import until


@pytest.fixture
def terminal(world):
    program, *words = world.command("chat")
    environment = os.environ | {"TERM": "xterm-256color", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with closing(pexpect.spawn(program, words, env=environment, encoding="utf-8", timeout=20)) as child:

        def type_line(keys):
            child.expect_exact("\x1b[?2004h")  # the prompt turns on bracketed paste
            child.send(f"{keys}\r")

        child.type = type_line
        yield child


def test_commands_call_no_provider_and_other_slashes_are_messages(world, terminal):
    terminal.type("/help")
    terminal.expect_exact("start another chat")
    terminal.type("/new")
    terminal.type("/etc/hosts is what?")
    terminal.expect_exact("reply 1")
    terminal.type("/quit")
    terminal.expect(pexpect.EOF)
    assert [request.texts for request in world.provider.requests] == [
        [stamped("09:07", "/etc/hosts is what?")]
    ]
    assert world.column("SELECT name FROM chats") == ["chat"]


def test_editing_pasting_and_markdown(world, terminal):
    world.provider.will(say("[2026-03-30 09:", "07 EDT] **cob", "alt** Vec<String> \x1b]0;x\x07"))
    terminal.type("orld\x01w\x05 \x1b[200~one\ntwo\x1b[201~")
    terminal.expect_exact("\x1b[1mcobalt")
    assert "09:07 EDT" not in terminal.before
    terminal.expect_exact("Vec<String> \\x1b]0;x")
    assert world.said() == ["world one\ntwo"]


def test_ctrl_c_stops_a_reply_and_an_error_ends_nothing(world, terminal):
    slow = world.provider.will(Pause(say("half", "more"), after="half"), refuse(404, "no such model"))
    terminal.type("one")
    terminal.expect_exact("half")
    terminal.sendintr()
    assert slow.hung_up.wait(10)
    terminal.type("two")
    terminal.expect_exact("no such model")
    terminal.type("three")
    terminal.expect_exact("reply 3")


def test_the_reply_to_a_reminder_appears_while_a_line_is_being_typed(world, terminal):
    terminal.expect_exact("\x1b[?2004h")
    terminal.send("half a li")
    world.provider.will(say("Tea is ready."))
    world.cli("remind", "now", "tea")
    terminal.expect_exact("Tea is ready.")
    terminal.type("ne")
    until(lambda: world.said() == ["half a line"])


def test_a_reminder_appears_even_if_the_model_fails(world, terminal):
    terminal.expect_exact("\x1b[?2004h")
    world.provider.will(refuse(404, "gone"))
    world.cli("remind", "now", "take the pills")
    terminal.expect_exact("Reminder: take the pills")
    terminal.expect_exact("No reply")
