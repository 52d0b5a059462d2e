"""Conversations in the shapes of the clients that name no session, and of subagents."""

import pytest

from tests.support.client import Client, assistant, extends, stamped, system, text, user
from tests.support.replies import say

QWEN, PI = {"User-Agent": "QwenCode/0.24.4 (linux; x64)"}, {"User-Agent": "pi/1.11.0 (linux)"}
CLINE = "You are Cline, an agent.\n<env>\n1. Platform: linux\n2. Date: {}\n4. Working Directory: /p\n</env>"
ENV = "\n<env>\nWorking directory: /p\nToday's date: {}\n</env>"
CRUSH, CONTINUE = f"You are Crush, an agent.{ENV}", f"You are an agent in the Continue CLI.{ENV}"
QWEN_CONTEXT = (
    "<system-reminder>\nThis is the Qwen Code.\nToday's date is {}.\n"
    "I'm currently working in the directory: /p\n</system-reminder>"
)
SUMMARY = "We looked for the kettle, and the notes said that it is in the shed. Nothing is left to do."
CHATS = "SELECT DISTINCT chat, client, project FROM history WHERE role = 'user'"


def tools(description):
    return [{"type": "function", "function": {"parameters": {"a": "b" * 900}, "description": description}}]


def opening(name, day):
    """A client's headers, and its first request on a day."""
    if name == "qwen":
        return QWEN, [system("Help."), user([text(QWEN_CONTEXT.format(day)), text("Find the kettle")])]
    prompt = {"cline": CLINE, "crush": CRUSH, "continue": CONTINUE, "pi": "Help.\n<cwd>\n/p\n</cwd>"}[name]
    return PI if name == "pi" else {}, [
        {"content": prompt.format(day), "role": "system"},
        user("Find the kettle"),
    ]


@pytest.mark.parametrize("name", ["cline", "continue", "crush", "pi", "qwen"])
def test_a_client_is_known_and_its_next_day_extends_the_day_before(world, name):
    headers, first = opening(name, "3/30/2026")
    client = Client(world, headers=headers)
    reply = client.ask(first)
    world.later(days=1)
    client.ask([*opening(name, "3/31/2026")[1], *reply, user("Again")])
    assert extends(*world.provider.requests)
    assert world.provider.last.texts[-1] == stamped("09:07", "Again", "2026-03-31")
    assert world.said() == ["Find the kettle", "Again"]
    assert world.sql(CHATS) == [(f"{name}/find-the-kettle", name, "/p")]


def test_a_prompt_is_found_after_the_messages(world):
    world.http("claude/messages", {"messages": [user("hi")], "model": "m", "system": [text(CRUSH)]})
    assert world.sql(CHATS) == [("crush/hi", "crush", "/p")]


def test_the_task_is_stamped_and_not_the_notice_after_it(world):
    notice = "[SYSTEM] Call a tool to end this run."
    Client(world).ask([system(CLINE), user("Fix it"), user(notice)])
    assert (world.provider.last.texts, world.said()) == ([stamped("09:07", "Fix it"), notice], ["Fix it"])


def test_a_classifier_gets_no_stamp_though_it_is_shown_the_conversation(world):
    client = Client(world, headers=QWEN)
    client.history = opening("qwen", "Monday")[1]
    client.say()
    client.say("Delete it")
    judged = [system("You are a security classifier."), *client.history[1:], user("Allow this?")]
    client.ask(judged)
    assert world.provider.last.messages == judged
    client.say("Thanks")
    assert extends(world.provider.requests[1], world.provider.last)
    assert world.said() == ["Find the kettle", "Delete it", "Thanks"]


@pytest.mark.parametrize(
    ("name", "asking", "after"),
    [
        (
            "qwen",
            "You are the component that summarizes a conversation",
            [user(f"<state_snapshot>{SUMMARY}")],
        ),
        (
            "continue",
            "Please provide a concise summary of our conversation so far, capturing",
            [assistant(SUMMARY)],
        ),
        ("crush", "You are summarizing a conversation to preserve context", [user(SUMMARY)]),
    ],
)
def test_a_chat_goes_on_from_a_summary_alone(world, name, asking, after):
    headers, first = opening(name, "3/30/2026")
    client = Client(world, headers=headers)
    reply = client.ask(first)
    world.provider.will(say(f"Some notes.\n{SUMMARY}"))
    client.ask([*first, *reply, user(asking)])
    client.history = [first[0], *after]
    assert client.say("Go on")[-1] == stamped("09:07", "Go on")
    client.say("And on")
    assert extends(*world.provider.requests[-2:])
    assert world.said() == ["Find the kettle", "Go on", "And on"]
    assert world.sql(CHATS) == [(f"{name}/find-the-kettle", name, "/p")]


@pytest.mark.parametrize(
    ("name", "call", "fields"),
    [
        ("qwen", ("agent", {"prompt": "Look"}), {}),
        (
            "cline",
            ("spawn_agent", {"task": "Look"}),
            {"tools": tools("Read the content of text or image files at the provided paths")},
        ),
        (
            "crush",
            ("agent", {"prompt": "Look"}),
            {"tools": tools("Fast file pattern matching tool that finds files by name/pattern")},
        ),
    ],
)
def test_a_subagent_is_known_by_the_task_that_a_model_set(world, name, call, fields):
    headers, first = opening(name, "3/30/2026")
    world.provider.will(say(calls=[call]))
    Client(world, headers=headers).ask(first)
    helper = Client(world, headers=headers, **fields)
    assert helper.say("Look") == [stamped("09:07", "Look")]
    helper.say("Finish now")
    Client(world, headers=headers, **fields).say("Look at this")
    world.later(hours=1)
    Client(world, headers=headers, **fields).say("Look")
    assert world.said() == ["Find the kettle", "Look at this", "Look"]
    links = "SELECT a.name, b.name FROM chats AS a JOIN chats AS b ON b.session = a.parent_session"
    assert world.sql(links) == [(f"{name}/look", f"{name}/find-the-kettle")]


@pytest.mark.parametrize(
    ("agent", "session", "parent"),
    [
        ("codex_exec/0.177", "thread-id", "x-codex-parent-thread-id"),
        ("opencode/1.19", "x-session-id", "x-parent-session-id"),
    ],
)
def test_a_subagent_is_known_by_its_header(world, agent, session, parent):
    Client(world, headers={"User-Agent": agent, session: "a"}).say("Find the kettle")
    Client(world, headers={"User-Agent": agent, session: "b", parent: "a"}).say("Look")
    assert world.said() == ["Find the kettle"]
    assert world.sql("SELECT session, parent_session FROM chats") == [("a", None), ("b", "a")]
    child, first = world.objects("chats")
    assert (child["parent"], first["parent"]) == (first["chat"], None)
    assert world.cli("chats").stdout.splitlines()[1].endswith(f"  {first['chat']}")


@pytest.mark.parametrize(
    ("task", "sent"),
    [("Look", "Look\n\n## Context\nThe shed"), (SUMMARY, f"Your goal: <goal>{SUMMARY}</goal>")],
)
def test_a_subagents_task_can_come_with_more_text(world, task, sent):
    world.provider.will(say(calls=[("agent", {"prompt": task})]))
    Client(world, headers=QWEN).say("Find the kettle")
    Client(world, headers=QWEN).say(sent)
    assert world.said() == ["Find the kettle"]


def test_pis_shell_command_is_the_persons_but_has_no_known_time(world):
    ran = "Ran `ls`\n```\na.py\n```"
    Client(world, headers=PI).ask([user(ran), user("Ran `ls` and saw nothing")])
    assert world.provider.last.texts == [ran, stamped("09:07", "Ran `ls` and saw nothing")]
    assert world.said() == ["!ls", "Ran `ls` and saw nothing"]


def test_a_reply_is_still_known_when_two_messages_follow_it(world):
    client = Client(world, headers=PI)
    client.say("One")
    client.say("Two")
    summary = user("The conversation history before this point was compacted into a line.")
    client.history = [summary, *client.history[2:], user("Ran `ls`\n(no output)")]
    assert client.say("Three")[1] == stamped("09:07", "Two")
    assert (world.said(), world.said("assistant")) == (
        ["One", "Two", "!ls", "Three"],
        ["reply 1", "reply 2", "reply 3"],
    )


def test_open_webui(world):
    client = Client(world)
    title = "### Task:\nGenerate a concise title.\nUSER: Where is it?"
    retrieved = (
        "### Task:\nRespond to the user query using the provided context.\n<context>\nShed\n</context>\n\n"
    )
    assert Client(world).say(title) == [title]
    assert client.say(f"{retrieved}Where is it?") == [stamped("09:07", f"{retrieved}Where is it?")]
    world.later(minutes=1)
    client.history[0] = user("Where is it?")
    seen = client.say("### Task:\nMy own heading")
    assert seen == [stamped("09:07", "Where is it?"), stamped("09:08", "### Task:\nMy own heading")]
    assert world.said() == ["Where is it?", "### Task:\nMy own heading"]
    assert world.sql(CHATS) == [("open-webui/where-is-it", "open-webui", None)]
