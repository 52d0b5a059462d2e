"""What is shown as sent is what the provider got, and each piece of it is stored once."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clawmini import clients
from clawmini.clients.profile import ClientProfile
from tests.support.client import Client, assistant, extends, stamped, system, text, user
from tests.support.provider import refuse
from tests.support.replies import say
from tests.support.world import APIS

IMAGE = {"type": "image", "source": {"data": "AAAA"}}
PROMPTS = ["Be brief.", *(f"é\n<env>\n  Today's date: {day}\n</env>" for day in ("Mon 🦀", "Tuesday"))]
SETTINGS = [
    *({"timestampPrefix": style} for style in (True, False, "reminder", "[{time}] ")),
    *({"tools": False}, {"tools": True}, {"systemPrompt": "New."}),
    *({"model": f"{api}/m"} for api in APIS),
]


def assert_shown_as_sent(world):
    for call, request in enumerate(world.provider.requests, 1):
        seen = json.loads(world.http(f"-/seen?call={call}").body)
        shown = [message["json"] for message in seen["messages"]]
        for name in ("tools", "system", "instructions"):
            if name in request.json:
                assert (
                    json.loads(shown.pop(0))["tools" if name == "tools" else "content"] == request.json[name]
                )
        assert json.loads(f"[{','.join(shown)}]") == request.messages
        assert all(one.encode() in request.body for one in shown if "}, {" not in one)
        assert seen["exact"]


def changed(message, how):
    """What clients do to a message that they send again."""
    content = message.get("content")
    blocks = [text(content)] if isinstance(content, str) else content
    if how == "arguments":
        return json.loads(json.dumps(message).replace("a.py", "b.py"))
    if how == "reorder" or not blocks:
        return dict(reversed(message.items()))
    edits = {
        "drop": [block for block in blocks if block["type"] not in ("image", "thinking")] or blocks,
        "mark": [*blocks[:-1], blocks[-1] | {"cache_control": {"type": "ephemeral"}}],
        "remind": [*blocks, text("<system-reminder>Plan.</system-reminder>")],
    }
    return message | {"content": edits[how]}


STEP = st.tuples(
    st.sampled_from(["say", "image", "tool", "fail", "trim", "prompt", "tools", "restart", "setting"]),
    st.sampled_from(["drop", "mark", "remind", "reorder", "arguments"]),
    st.integers(0, 20),
    st.text('aé"\\\n🦀', min_size=1, max_size=5),
)


@pytest.mark.timeout(3600)
def test_a_clients_calls_are_shown_as_the_provider_got_them(new_world, provider, scale):
    @settings(max_examples=scale(25, 500))
    @given(st.sampled_from(APIS), st.lists(STEP, min_size=4, max_size=12))
    def check(api, steps):
        provider.requests.clear()
        with new_world().at("2026-03-30 23:30").start() as world:
            client = Client(world, api)
            for number, (action, how, at, words) in enumerate(steps):
                world.later(minutes=6)
                if history := client.history:
                    history[at % len(history)] = changed(history[at % len(history)], how)
                if action == "prompt" and api == "openai-chat":
                    history[: bool(history) and history[0].get("role") == "system"] = [
                        system(PROMPTS[at % 3])
                    ]
                elif action == "prompt":
                    client.fields["system" if api == "claude" else "instructions"] = PROMPTS[at % 3]
                elif action == "tools":
                    client.fields["tools"] = [{"name": words}]
                elif action == "trim":
                    del history[:2]
                elif action == "restart":
                    world.restart()
                elif action == "setting":
                    world.configure(**SETTINGS[at % 4])
                elif action == "fail":
                    provider.will(refuse(500, "oops"))
                    client.post([*history, user([text("lost")])])
                calls = [("read", {"path": "a.py"})] * (action == "tool")
                provider.will(
                    say(words, calls=calls, signature=f"signature-{number:010}" if at % 2 else None)
                )
                client.say(
                    {"image": [IMAGE, text(words)], "fail": [text("lost"), text("x")]}.get(action, words)
                )
                if calls:
                    world.later(minutes=6)
                    client.say(client.tool_result(words))
            assert_shown_as_sent(world)

    check()


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from(SETTINGS), st.booleans()), min_size=3, max_size=8))
def test_own_calls_are_shown_as_the_provider_got_them_also_after_an_export(new_world, provider, steps):
    provider.requests.clear()
    with new_world().at("2026-03-30 09:07").start() as world, new_world().start() as other:
        for number, (change, uses_tool) in enumerate(steps):
            calls = [("current_time", {})] * uses_tool
            provider.will(say("Hm.", calls=calls, signature=f"signature-{number:010}"))
            world.configure(toolStampInterval="0s", **change).send("go")
            world.later(minutes=1)
        assert_shown_as_sent(world)
        other.cli("import", "-", input=world.cli("export").stdout)
        assert_shown_as_sent(other)


def test_tools_and_a_text_that_moves_about_are_stored_once(world):
    document, tools = " ".join(f"w{n}" for n in range(20_000)), [{"name": "only_here"}]
    client = Client(world, "claude", tools=tools)
    client.say([text(document, cache_control={"type": "ephemeral"})])
    client.history[0] = user(document)
    for _ in range(3):
        client.say("more")
    assert_shown_as_sent(world)
    assert world.sql(
        "SELECT sum(instr(wire, 'only_here') > 0), sum(instr(wire, 'w19999') > 0) FROM messages"
    ) == [(1, 1)]
    assert world.column("SELECT sum(length(versions)) FROM calls")[0] < 1000


def test_the_credentials_of_a_hosted_tool_are_sent_but_not_stored(world):
    server = {"type": "mcp", "authorization": "secret-one", "headers": {"X-Team": "secret-two"}}
    function = {"type": "function", "parameters": {"properties": {"token": {"type": "string"}}}}
    Client(world, "openai-responses", tools=[server, function]).say("hi")
    assert world.provider.last.json["tools"] == [server, function]
    shown = json.loads(json.loads(world.http("-/seen?call=1").body)["messages"][0]["json"])["tools"]
    assert shown == [{"type": "mcp", "authorization": "[key]", "headers": {"X-Team": "[key]"}}, function]
    assert b"secret-" not in world.bytes_on_disk()


@pytest.mark.parametrize("stream", [False, True])
def test_tokens_written_to_the_cache_are_recorded(world, api, stream):
    world.provider.will(say("a", cache_writes=5))
    Client(world, api, stream=stream).post([user("hi")])
    assert world.sql("SELECT input_tokens, cached_tokens, cache_write_tokens FROM calls") == [(10, 4, 5)]


@pytest.mark.parametrize("moves_a_marker", [False, True])
def test_a_new_profile_changes_nothing_that_was_sent_before(world, monkeypatch, moves_a_marker):
    client = Client(world, "claude", {"User-Agent": "later/1"})
    notices = [[text("NOTICE: all of it")], [text("typed"), text("NOTICE: a part")]]
    for number, blocks in enumerate(notices):
        world.provider.will(say("ok", signature=f"signature-{number:010}"))
        sent = client.say(blocks)
        world.later(minutes=1)
    profile = ClientProfile("later", user_agents=("later",), context=("NOTICE",))
    monkeypatch.setattr(clients, "recognise", lambda *_: profile)
    world.restart()
    if moves_a_marker:
        client.history = [changed(message, "mark") for message in client.history]
    assert client.say(notices[1]) == [*sent, stamped("09:09", "typed") + "|NOTICE: a part"]
    assert moves_a_marker or extends(*world.provider.requests[-2:])
    assert_shown_as_sent(world)


def test_a_conversation_goes_on_after_one_of_its_rows_was_deleted_by_hand(world):
    client = Client(world)
    for words in ("one", "a pasted key", "three"):
        client.say(words)
    world.stop()
    world.sql("DELETE FROM messages WHERE content = 'a pasted key'")
    world.start()
    assert b"pasted" not in world.http("-/seen?call=3").body
    client.history[2:4] = [user("[removed]"), assistant("reply 2")]
    assert [said[0] == "[" and said[1] == "2" for said in client.say("four")] == [True, False, True, True]
