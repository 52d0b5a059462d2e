import json

import pytest

from clawmini.chats.tools import ROUNDS
from tests.support.client import stamped
from tests.support.provider import Pause, refuse
from tests.support.replies import say
from tests.support.world import until


def tool_names(request):
    return [tool.get("function", tool)["name"] for tool in request.json.get("tools", [])]


def test_which_tools_are_offered(world, api):
    world.configure(model=f"{api}/m").send("one")
    world.configure(timestampPrefix=False).send("two")
    world.configure(tools=False).send("three")
    waking = ["remind", "send_to_chat", "spawn_subagent"]
    assert list(map(tool_names, world.provider.requests)) == [["current_time", *waking], waking, []]


def test_remind_me_in_twenty_minutes(world, api):
    world.configure(model=f"{api}/m").provider.will(
        say(calls=[("remind", {"when": "in 20 minutes", "text": "tea"})])
    )
    world.send("remind me")
    assert world.said("tool") == ["Reminder 1 is set for Mon 2026-03-30 09:27 EDT."]
    world.later(minutes=20)
    world.tick()
    until(lambda: len(world.outcomes()) == 3 and world.outcomes()[-1] == "ok")
    assert world.provider.last.texts[-1] == stamped("09:27", "Reminder: tea")


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("remind", "{not json", "JSON object with text for: when, text"),
        ("remind", {"when": 20, "text": "x"}, "JSON object"),
        ("remind", {"when": "soon", "text": "x"}, "cannot read 'soon'"),
        ("remind", {"when": "2020-01-01", "text": "x"}, "has passed"),
        ("send_to_chat", {"chat": "a/b", "text": "x"}, "cannot write to a chat"),
        ("shell", {"command": "ls"}, "no such tool"),
    ],
)
def test_a_bad_call_goes_back_to_the_model(world, name, arguments, cause):
    world.provider.will(say(calls=[(name, arguments)]), say("Sorry."))
    assert world.send("go") == "Sorry."
    assert cause in world.provider.last.messages[-1]["content"]
    assert world.sql("SELECT * FROM reminders") == []


def test_a_model_that_takes_no_tools_still_chats(world):
    world.provider.usual = lambda r: (
        refuse(400, "gemma does not support tools") if "tools" in r.json else say("ok")
    )
    assert [world.send("one"), world.send("two")] == ["ok", "ok"]
    assert world.outcomes() == ["failed", "ok", "ok"]


def test_a_subagent_that_fails_says_so_to_its_parent(world):
    def answer(request):
        if "count the stars" in request.texts[0]:
            return refuse(404, "gone")
        return (
            say("ok")
            if len(request.messages) > 1
            else say(calls=[("spawn_subagent", {"task": "count the stars"})])
        )

    world.provider.usual = answer
    world.send("go")
    (result,) = until(lambda: world.column("SELECT content FROM messages WHERE kind = 'result'"))
    assert (
        result == 'Result from the subagent "default.subagent-1": It failed: openai-chat answered 404: gone'
    )


def test_the_parent_hears_of_a_subagent_that_was_killed(idle):
    def answer(request):
        if request.texts[0].endswith("count the stars"):
            return slow
        return (
            say("ok")
            if len(request.messages) > 1
            else say(calls=[("spawn_subagent", {"task": "count the stars"})])
        )

    slow, idle.provider.usual = Pause(say("never")), answer
    idle.cli("send", "go")
    assert slow.reached.wait(10)
    idle.kill()
    idle.cli("up")
    (result,) = until(lambda: idle.column("SELECT content FROM messages WHERE kind = 'result'"))
    assert result.endswith("It was interrupted.")


def test_a_model_that_never_stops_calling_tools_is_stopped(world):
    world.provider.usual = lambda request: say(calls=[("current_time", {})])
    assert f"after {ROUNDS} rounds" in world.send("go").error
    assert len(world.provider.requests) == ROUNDS + 1


@pytest.mark.parametrize(
    "call",
    [
        ("spawn_subagent", {"task": "again"}),
        ("send_to_chat", {"chat": "default", "text": "again"}),
        ("remind", {"when": "now", "text": "again"}),
    ],
)
def test_chats_cannot_wake_each_other_without_end(world, call):
    world.provider.usual = lambda r: say("ok") if r.messages[-1]["role"] == "tool" else say(calls=[call] * 12)
    world.send("go")
    # A subagent starts none itself, but its result is a turn that can.
    turns = 1 + 2 * (8 + 8) if call[0] == "spawn_subagent" else 1 + 8 + 16 + 16
    until(lambda: len(world.provider.requests) >= 2 * turns and not world.sql("SELECT 1 FROM reminders"), 60)
    world.stop()
    assert len(world.provider.requests) == 2 * turns


def test_a_kill_in_a_tool_round_leaves_a_chat_that_providers_accept(idle):
    idle.provider.will(say(calls=[("current_time", {})] * 2), slow := Pause(say("never")))
    with idle.spawn("send", "one") as process:
        assert slow.reached.wait(20)
        idle.kill()
        assert "the daemon stopped" in process.stderr.read()
    idle.cli("send", "two")
    _, asked, *answered, _ = idle.provider.last.messages
    assert [call["id"] for call in asked["tool_calls"]] == [result["tool_call_id"] for result in answered]
    assert idle.outcomes() == ["ok", "interrupted", "ok"]


@pytest.mark.parametrize("setting", [True, False])
def test_every_entry_point_is_stamped_once_on_the_wire_and_clean_in_the_database(world, setting):
    def answer(request):
        if request.texts[-1].endswith("by send") and request.messages[-1]["role"] == "user":
            return say(
                calls=[
                    ("spawn_subagent", {"task": "by task"}),
                    ("send_to_chat", {"chat": "b", "text": "by chat"}),
                ]
            )
        return say("by result")

    world.provider.usual = answer
    world.configure(
        timestampPrefix=setting, jobs={"j": {"cron": "@yearly", "message": "by job", "chat": "j"}}
    )
    world.cli("send", "by send")
    world.cli("jobs", "run", "j")
    world.cli("remind", "now", "by reminder", "--chat", "r")
    world.send("by page", chat="p")
    world.http("openai-chat/chat/completions", {"messages": [{"role": "user", "content": "by gateway"}]})
    until(lambda: world.outcomes() == ["ok"] * 9)
    stored = world.sql("SELECT content, role FROM history WHERE 'user' IN (role, display_role)")
    assert sorted((text.rpartition("by ")[2], role) for text, role in stored) == sorted(
        [(way, "user") for way in ("send", "page", "gateway")]
        + [(way, "system") for way in ("job", "reminder", "task", "chat", "result")]
    )
    assert "EDT" not in json.dumps(stored)
    on_the_wire = {text for request in world.provider.requests for text in request.texts}
    assert on_the_wire == {stamped("09:07", text) if setting else text for text, _ in stored}
