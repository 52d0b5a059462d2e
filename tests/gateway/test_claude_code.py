"""Conversations in the shapes that Claude Code gives them."""

import pytest

from tests.support.client import Client, extends, stamped, system, text, user
from tests.support.replies import say

HEADERS = {"User-Agent": "claude-cli/2.1.358 (external, cli)", "X-Claude-Code-Session-Id": "one"}
ENVIRONMENT = system("# Environment\n - Primary working directory: /work/shop\n - Platform: linux")
MID_TURN = "The user sent a new message while you were working:\n{}\n\nThis is how Claude Code shows it."
SUMMARY = "This session is being continued from a previous conversation. We fixed a bug."
CAVEAT = "<local-command-caveat>Not a request.</local-command-caveat>\n"


def prompt(words="Help with code.", billing="5f3"):
    return [
        text(f"x-anthropic-billing-header: cc_version={billing};"),
        text("You are Claude Code."),
        text(words),
    ]


def reminder(words):
    return f"<system-reminder>\n{words}\n</system-reminder>"


def blocks(*words):
    return user([text(each) for each in words])


def command(name, arguments=""):
    tags = {"name": f"/{name}", "message": name, "args": arguments}
    return " ".join(f"<command-{tag}>{value}</command-{tag}>\n" for tag, value in tags.items())


@pytest.fixture
def claude(world):
    """A session that has had its first turn, at 09:07. It is now 09:08."""
    world.provider.usual = lambda request: say(
        "Done.", signature=f"signature-{len(world.provider.requests):08}"
    )
    client = Client(world, "claude", HEADERS, system=prompt())
    client.history = [blocks(reminder("Be brief."), "Fix the bug"), ENVIRONMENT]
    client.say()
    world.later(minutes=1)
    return client


def test_a_session_is_one_chat_with_one_prompt_through_compaction_and_a_restart(world, claude):
    claude.say("And the test")
    assert extends(*world.provider.requests)
    world.later(days=1)
    world.restart()
    claude.fields["system"] = prompt(billing="67c")
    claude.history = [user(SUMMARY), system([]), claude.history[-1]]
    output = "<local-command-stdout>Compacted</local-command-stdout>\n"
    seen = claude.say(blocks(CAVEAT, command("compact"), output, "Go on"))
    typed = [stamped("09:08", words, "2026-03-31") for words in (command("compact"), "Go on")]
    assert seen == [SUMMARY, "|".join([CAVEAT, typed[0], output, typed[1]])]
    assert world.provider.last.json["system"] == prompt(billing="67c")
    assert world.said() == ["Fix the bug", "And the test", "/compact", "Go on"]
    assert world.sql("SELECT name, client, project FROM chats") == [
        ("claude/fix-the-bug", "claude", "/work/shop")
    ]
    assert world.column("SELECT count(*) FROM messages WHERE content LIKE '%Help with code.%'") == [1]


@pytest.mark.parametrize(
    ("opening", "shown"),
    [
        ([blocks(reminder("Be brief."), "Anew"), ENVIRONMENT], ["Anew"]),
        ([user(SUMMARY), blocks(reminder("Be brief."), "Anew")], ["Fix the bug", "Anew"]),
        ([blocks(reminder("Be brief."), SUMMARY, "Anew"), ENVIRONMENT], ["Fix the bug", "Anew"]),
    ],
)
def test_a_rewind_to_the_start_replaces_the_first_message_and_a_summary_does_not(
    world, claude, opening, shown
):
    claude.history = list(opening)
    claude.say()
    assert [row["content"] for row in world.objects("history", "--role", "user")] == shown


TIDY = "<command-message>tidy</command-message>\n<command-name>/tidy</command-name>\n"


@pytest.mark.parametrize(
    ("sent", "typed"),
    [
        (["<bash-input>ls <a></bash-input>\n", "<bash-stdout>a</bash-stdout>"], {0: "!ls <a>"}),
        ([f"{TIDY}<command-args>my desk</command-args>\n", "Put my desk in order."], {0: "/tidy my desk"}),
        ([TIDY, reminder("A note."), "Put it in order.\n", "Then rest"], {0: "/tidy", 3: "Then rest"}),
        (["First\n", "Second"], {0: "First", 1: "Second"}),
        (["[Request interrupted by user]\n", "No, the other one"], {1: "No, the other one"}),
        (["<ide_opened_file>a.py</ide_opened_file>", "quota"], {1: "quota"}),
        ([reminder("<task-notification>Done</task-notification>")], {}),
    ],
)
def test_only_what_was_typed_is_stamped_and_stored_as_the_persons(world, claude, sent, typed):
    expected = "|".join(stamped("09:08", words) if at in typed else words for at, words in enumerate(sent))
    assert claude.say(blocks(*sent))[1] == expected
    world.later(minutes=1)
    world.restart()
    assert claude.say("Next")[1:] == [expected, stamped("09:09", "Next")]
    assert world.said() == ["Fix the bug", *typed.values(), "Next"]


def result(claude, output, *after):
    """Has the model call a tool, and returns the message with its result."""
    claude.world.provider.will(say(calls=[("Bash", {})]))
    claude.say("Run it")
    claude.world.later(minutes=1)
    message = claude.tool_result(output)
    return user([*message["content"], *map(text, after)])


def test_a_message_typed_in_mid_turn_follows_the_result(world, claude):
    seen = claude.say(result(claude, "ok", MID_TURN.format("Stop\n\nnow")))
    assert seen[-1] == stamped("09:09", MID_TURN.format("Stop\n\nnow"))
    assert (world.said()[-1], world.said("tool")) == ("Stop\n\nnow", ["ok"])


@pytest.mark.parametrize(
    ("output", "typed"),
    [
        (f"ok\n\n{reminder(MID_TURN.format('Stop'))}\n\n{reminder('Tokens left: 5')}", ["Stop"]),
        (f"ok\n\n{reminder(MID_TURN.format('One'))}\n\n{reminder(MID_TURN.format('Two'))}", ["One", "Two"]),
        ("The user doesn't want to proceed. To tell you how, the user said:\nUse tabs", ["Use tabs"]),
        (f"A file that quotes {reminder(MID_TURN.format('this'))} and goes on", []),
    ],
)
def test_a_message_typed_in_mid_turn_lies_inside_the_result(world, claude, output, typed):
    claude.say(result(claude, output))
    time = "\n\n<system-reminder>Time: [2026-03-30 09:09 EDT]</system-reminder>"
    assert world.provider.last.messages[-1]["content"][0]["content"] == output + time * len(typed)
    world.later(minutes=1)
    world.restart()
    claude.say("Next")
    assert extends(*world.provider.requests[-2:])
    assert world.said() == ["Fix the bug", "Run it", *typed, "Next"]


@pytest.mark.parametrize(
    ("output", "after"), [("Launching skill: tidy", "Put it in order."), ("", "Tool loaded.")]
)
def test_text_that_a_tool_brings_is_not_the_persons(world, claude, output, after):
    assert claude.say(result(claude, output, after))[-1] == after
    assert world.said() == ["Fix the bug", "Run it"]


@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        ({"x-claude-code-request-class": "auxiliary"}, {"system": prompt("Words that no profile knows.")}),
        ({}, {"system": prompt("You are naming a coding session.")}),
        ({}, {"system": prompt("You are evaluating a hook in Claude Code.")}),
        ({}, {"max_tokens": 1}),
    ],
)
def test_a_side_request_passes_as_it_is_and_names_no_chat(world, headers, fields):
    assert Client(world, "claude", HEADERS | headers, **fields).say("About a bug") == ["About a bug"]
    Client(world, "claude", HEADERS, system=prompt()).say("Fix the bug")
    assert world.sql("SELECT chat, content FROM history WHERE role = 'user'") == [
        ("claude/fix-the-bug", "Fix the bug")
    ]


def test_a_compaction_request_keeps_the_stamps_and_gets_no_new_one(world, claude):
    asked = "CRITICAL: Respond with TEXT ONLY. Do NOT call any tools. Sum up."
    assert claude.say(asked)[-1] == asked
    assert extends(*world.provider.requests)
    assert (world.said(), world.said("assistant")) == (["Fix the bug"], ["Done."])


@pytest.mark.parametrize("hints", [{}, {"x-claude-code-request-class": "auxiliary"}])
def test_a_side_question_is_the_persons(world, claude, hints):
    before = [CAVEAT, command("model", "opus"), "<local-command-stdout>Set</local-command-stdout>\n"]
    notice = "<system-reminder>This is a side question from the user. Be short.</system-reminder>\n\n"
    Client(world, "claude", HEADERS | hints, system=prompt()).ask(
        [*claude.history, blocks(*before, notice, "why?")]
    )
    assert world.provider.last.texts[-1] == "|".join([*before, notice, stamped("09:08", "why?")])
    claude.say(blocks(*before, "Go on"))
    assert world.said() == ["Fix the bug", "/btw why?", "/model opus", "Go on"]


def test_subagents_are_linked_to_their_parents(world, claude):
    for task, agent, parent in [("Look", "a", {}), ("Dig", "b", {"x-claude-code-parent-agent-id": "a"})]:
        helper = Client(
            world, "claude", HEADERS | {"x-claude-code-agent-id": agent} | parent, system=prompt()
        )
        assert helper.say(task) == [stamped("09:08", task)]
    links = (
        "SELECT a.name, b.name FROM chats AS a JOIN chats AS b ON b.session = a.parent_session ORDER BY a.id"
    )
    assert world.sql(links) == [("claude/look", "claude/fix-the-bug"), ("claude/dig", "claude/look")]
    assert world.said() == ["Fix the bug"]


def test_a_subscriptions_token_and_headers_pass(world):
    signed_in = {"Authorization": "Bearer sk-ant-oat01-made-up", "anthropic-beta": "oauth-2025-04-20"}
    Client(world, "claude", HEADERS | signed_in, system=prompt()).say("hi")
    got = world.provider.last
    assert {name: got.headers[name] for name in HEADERS | signed_in} == HEADERS | signed_in
    assert (got.headers["x-api-key"], got.json["system"]) == (None, prompt())
    assert b"made-up" not in world.bytes_on_disk()


def test_stamps_from_before_it_had_a_profile_stay_under_signed_thinking(world):
    client = Client(world, "claude", {"User-Agent": "unknown"}, system=prompt())
    turns = [user(SUMMARY), blocks("<bash-input>ls</bash-input>", "<bash-stdout>a</bash-stdout>")]
    turns += [blocks(TIDY, "Put it in order."), blocks("First\n", "Second"), user("Stop hook feedback: more")]
    for number, turn in enumerate(turns):
        world.provider.will(say("Done.", signature=f"signature-{number:08}"))
        client.say(turn)
        world.later(minutes=1)
    world.restart()
    client.headers = HEADERS
    for words in ("Next", "Last"):
        client.say(words)
        assert extends(*world.provider.requests[-2:])
