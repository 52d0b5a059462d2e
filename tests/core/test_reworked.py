"""Messages that a client joins, parts, continues or repeats keep their times, and are stored once."""

import json

import pytest

from clawmini.history import messages
from tests.core.test_replay import assert_shown_as_sent
from tests.support.client import Client, assistant, extends, stamped, text, user
from tests.support.provider import Raw, refuse
from tests.support.replies import say

CLAUDE_CODE = {"User-Agent": "claude-cli/2", "x-claude-code-session-id": "s"}
ROLES = (user, assistant) * 2


def fail(client, message):
    client.world.provider.will(refuse(400, "no"))
    client.post([*client.history, message])
    client.world.later(minutes=1)


@pytest.mark.parametrize("kind", ["search_result", "tool_reference"])
def test_a_result_whose_blocks_must_stand_alone_leaves_its_stamp_to_the_next(world, kind):
    client = Client(world, "claude")
    world.provider.usual = lambda request: say(calls=[("find", {})])
    client.say("look")
    world.later(hours=1)
    client.say(result := client.tool_result([{"type": kind}]))
    assert world.provider.last.messages[-1] == result
    client.say(client.tool_result("found"))
    assert "10:07" in json.dumps(world.provider.last.messages[-1])


@pytest.mark.parametrize("session", ["s", "fork"])
@pytest.mark.parametrize("first", ["failed", "queued"])
def test_the_start_of_a_merged_message_keeps_its_time_when_its_end_is_edited(world, first, session):
    client = Client(world, "claude", dict(CLAUDE_CODE))
    client.say("begin")
    if first == "failed":
        fail(client, user([text("one")]))
    client.say([text("one"), text("two")])
    for number in range(17):
        client.say(f"more {number}")
    del client.history[2:]
    client.headers["x-claude-code-session-id"] = session
    world.at("2026-03-30 12:00")
    seen = client.say([text("one"), text("2")])
    assert seen[-1] == stamped("09:07", "one") + "|" + stamped("12:00", "2")
    assert world.said().count("one") == 1
    assert world.column("SELECT count(*) FROM chats") == [1 + (session == "fork")]
    assert_shown_as_sent(world)


@pytest.mark.parametrize("headers", [{}, CLAUDE_CODE])
def test_a_message_whose_reply_never_reached_the_client_keeps_its_time_in_the_next(world, headers):
    client = Client(world, "claude", headers)
    client.say("begin")
    client.post([*client.history, user("one")])
    world.later(minutes=1)
    assert (
        client.say([text("one"), text("two")])[-1] == f"{stamped('09:07', 'one')}|{stamped('09:08', 'two')}"
    )
    assert world.said() == ["begin", "one", "two"]


def test_an_answered_message_that_is_edited_into_a_longer_one_is_new(world):
    client = Client(world, "claude")
    client.say("begin")
    client.post([*client.history, user("yes")])
    world.later(minutes=1)
    assert client.say([text("yes, but"), text("why?")])[-1] == "yes, but|" + stamped("09:08", "why?")


def test_what_was_typed_into_a_result_keeps_its_time_when_more_is_merged_in(world):
    client = Client(world, "claude", CLAUDE_CODE)
    world.provider.will(say(calls=[("edit", {})]))
    client.say("begin")
    result = client.tool_result("The user doesn't want to proceed, the user said:\nnot that file")
    fail(client, result)
    client.say([*result["content"], text("well?")])
    assert "09:07" in world.provider.last.messages[-1]["content"][0]["content"]
    assert world.said() == ["begin", "not that file", "well?"]


def test_a_block_that_is_taken_out_of_a_merged_message_takes_its_time_along(world):
    client = Client(world, "claude")
    client.say("begin")
    fail(client, user("one"))
    client.say([text("one"), text("two")])
    client.history[2] = user("one")
    assert client.say("three")[1] == stamped("09:07", "one")


def test_a_reply_can_be_continued_again_and_again(world, api):
    client, pieces = Client(world, api), ["Once upon a time th", "ere was a cl", "ock."]
    for count, piece in enumerate(pieces):
        world.provider.will(say(piece))
        client.ask([user("a story"), *[assistant("".join(pieces[:count]))] * bool(count)])
        assert world.provider.last.texts == [stamped("09:07", "a story")]
        world.later(minutes=1)
    client.history = [user("a story"), assistant("".join(pieces))]
    assert client.say("thanks")[0] == stamped("09:07", "a story")
    assert world.said() == ["a story", "thanks"]


@pytest.mark.parametrize("results_were_sent", [False, True])
def test_equal_results_without_ids_before_a_new_message_cost_no_stamp(world, results_were_sent):
    client, call = Client(world), {"function": {"name": "read", "arguments": "{}"}}
    choice = {"message": assistant("Looking.") | {"tool_calls": [call, call]}}
    world.provider.will(Raw(200, json.dumps({"choices": [choice]}).encode()))
    client.say("look")
    client.history += [{"role": "tool", "content": "ok"}] * 2
    world.later(hours=1)
    if results_were_sent:
        world.provider.will(refuse(400, "no"))
        client.post(client.history)
    assert client.say("stop")[0] == stamped("09:07", "look")
    assert not results_were_sent or extends(*world.provider.requests[-2:])
    assert world.said("tool") == ["ok", "ok"]


def test_a_history_with_many_gaps_is_read_in_proportion_to_its_length(world, monkeypatch):
    client, read, rows = Client(world), [], messages.rows
    client.history = [
        role(f"{kind} {n}") for n in range(50) for role, kind in zip(ROLES, "abcd", strict=True)
    ]
    client.say("one")
    monkeypatch.setattr(messages, "rows", lambda db, ids: read.extend(ids) or rows(db, ids))
    for kind in "ba":
        client.history = [one for one in client.history if not one["content"].startswith(f"{kind} ")]
        assert stamped("09:07", "one") in client.say(f"without {kind}")
    assert len(read) < 1000


def test_a_bare_input_that_is_all_context_is_told_the_time(world):
    world.http("openai-responses/responses", {"input": "<system-reminder>Go on.</system-reminder>"})
    assert world.provider.last.json["input"].endswith("Time: [2026-03-30 09:07 EDT]</system-reminder>")


def test_credentials_in_a_hosted_tools_address_are_sent_but_not_stored(world):
    url = "https://me:secret-1@mcp.example.com/s/secret-0123456789abcdef/mcp?key=secret-3"
    Client(world, "openai-responses", tools=[{"type": "mcp", "server_url": url}]).say("hi")
    assert world.provider.last.json["tools"][0]["server_url"] == url
    assert b"https://[key]@mcp.example.com/s/[key]/mcp?[key]" in world.http("-/seen?call=1").body
    assert b"secret-" not in world.bytes_on_disk()


@pytest.mark.parametrize("headers", [{}, {"x-session-id": "s"}])
def test_a_stock_phrase_in_many_newer_chats_does_not_hide_an_interrupted_tool_loop(world, api, headers):
    client = Client(world, api, headers)
    world.provider.will(say("Looking.", calls=[("read", {})]))
    client.say("go on")
    world.later(minutes=1)
    for _ in range(9):
        Client(world, api).say("go on")
    client.history.append(client.tool_result("interrupted"))
    assert client.say("stop") == [stamped("09:07", "go on"), stamped("09:08", "stop")]


class Agent:
    """A tool loop in Ollama's format, where neither a call nor a result has an id."""

    def __init__(self, world, task):
        self.world, self.history = world, [user(task)]

    def step(self, path):
        self.world.provider.will(say(calls=[("read", {"path": path})]))
        reply = self.world.http("openai-chat/api/chat", {"messages": self.history, "stream": False})
        result = {"role": "tool", "content": f"The file {path} says: " + path * 200}
        self.history += [json.loads(reply.body)["message"], result]
        self.world.later(minutes=20)
        return self.world.provider.last


def test_another_agents_calls_of_the_same_tool_are_not_taken_for_ones_own(world):
    mine, other = Agent(world, "fix the login"), Agent(world, "write the docs")
    other.step("a"), other.step("b"), mine.step("c")
    mine.history.append(user("stop"))
    assert mine.step("d").texts == [stamped("09:47", "fix the login"), stamped("10:07", "stop")]
    newcomer = Agent(world, "a task from elsewhere")
    newcomer.history += json.loads(json.dumps(other.history[1:4]).replace('"a"', '"x"').replace('"b"', '"y"'))
    newcomer.history[2]["content"] = "something else " * 20
    newcomer.history.append(user("and now?"))
    assert "Time:" not in newcomer.step("e").body.decode()
    assert world.column("SELECT count(*) FROM chats") == [3]


def test_a_fork_keeps_what_was_merged_into_its_messages_and_nothing_that_it_left_out(world, new_world):
    client = Client(world, "claude", dict(CLAUDE_CODE))
    client.say("trimmed-away")
    client.say([text("queued"), text("two")])
    fail(client, user("failed"))
    client.say([text("failed"), text("four")])
    del client.history[:2]
    client.headers["x-claude-code-session-id"] = "fork"
    client.say("five")
    original, fork = world.column("SELECT name FROM chats ORDER BY id")
    other = new_world()
    other.cli("import", "-", input=world.cli("export", "--chat", fork).stdout)
    world.cli("chats", "delete", original, "--yes")
    assert world.said() == other.said() == ["queued", "two", "failed", "four", "five"]
    assert b"trimmed-away" not in world.bytes_on_disk()


def test_a_sessions_first_message_keeps_its_time_if_its_reply_never_reached_the_client(world):
    client = Client(world, "claude", CLAUDE_CODE)
    client.post([user("one")])
    world.later(minutes=1)
    assert client.say([text("one"), text("two")]) == [f"{stamped('09:07', 'one')}|{stamped('09:08', 'two')}"]
    assert world.said() == ["one", "two"]


def test_two_equal_messages_that_were_merged_keep_their_times_when_the_last_is_unwrapped(world):
    client = Client(world, "claude")
    client.say("begin")
    fail(client, user("yes"))
    client.say([text("yes"), text("Question: yes")])
    client.history[2] = user([text("yes"), text("yes")])
    assert client.say("more")[1] == f"{stamped('09:07', 'yes')}|{stamped('09:08', 'yes')}"
    fail(client, user("no"))
    client.say([text("no"), text("Question: no")])
    client.history[-2] = user("no")  # which of the two?
    assert client.say("more")[-2] == "no"
