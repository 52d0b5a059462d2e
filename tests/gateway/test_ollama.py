"""Ollama's own API, through its official library. tests/model has the real server."""

import json
from contextlib import closing
from threading import Event

import ollama
import pytest

from tests.support import native_replies
from tests.support.client import stamped, user
from tests.support.provider import Raw
from tests.support.replies import say

LINES = {"Content-Type": "application/x-ndjson"}


@pytest.fixture
def client(world):
    providers = {"ollama": {"api": "openai-chat", "baseUrl": world.provider.url}}
    return ollama.Client(world.configure(providers=providers, model="ollama/m").url("ollama"))


@pytest.mark.parametrize("stream", [False, True])
def test_the_library_holds_a_chat_with_a_call(world, client, stream):
    def take_turn(message):
        history.append(message)
        answer = client.chat("m", history, stream=stream)
        pieces = [chunk.message for chunk in (answer if stream else [answer])]
        calls = [call for piece in pieces for call in piece.tool_calls or ()]
        history.append(
            {"role": "assistant", "content": "".join(p.content for p in pieces), "tool_calls": calls}
        )
        world.later(minutes=10)
        world.restart()

    history = []
    world.provider.will(say(calls=[("find", {"room": "hall"})], signature="thinks"), say("Not ", "there."))
    take_turn(user("Where is it?"))
    take_turn({"role": "tool", "tool_name": "find", "content": "no"})
    take_turn({"role": "user", "images": [b"an image"]})
    take_turn(user("Thanks"))

    assert world.provider.last.path == "/api/chat"
    assert [message["content"] for message in world.provider.last.messages[::2]] == [
        stamped("09:07", "Where is it?"),
        "no\n\n<system-reminder>Time: [2026-03-30 09:17 EDT]</system-reminder>",
        "[2026-03-30 09:27 EDT]",
        stamped("09:37", "Thanks"),
    ]
    assert world.said("assistant") == ["", "Not there.", "reply 3", "reply 4"]
    assert world.sql("SELECT count(*), count(created_at), count(DISTINCT chat) FROM history") == [(8, 8, 1)]
    usage = "SELECT DISTINCT outcome, input_tokens, output_tokens, cache_break FROM calls"
    assert world.sql(usage) == [("ok", 10, 3, None)]


@pytest.mark.usefixtures("client")
def test_each_line_is_passed_on_as_it_comes_and_a_stream_is_the_default(world):
    first, *rest = native_replies.ollama(say("One ", "two."), True)
    was_read = Event()

    def lines():
        yield first
        assert was_read.wait(20)
        yield from (line[at : at + 7] for line in rest for at in range(0, len(line), 7))

    world.provider.will(Raw(200, lines(), LINES))
    with closing(world.open("ollama/api/chat", {"model": "m", "messages": [user("hi")]})) as connection:
        response = connection.getresponse()
        assert response.readline() == first
        was_read.set()
        assert response.read() == b"".join(rest)
    assert world.said("assistant") == ["One two."]


def test_an_error_in_mid_stream_reaches_the_library_and_the_record(world, client):
    world.provider.will(
        Raw(200, [native_replies.ollama(say("Half"), True)[0], b'{"error": "no memory"}\n'], LINES)
    )
    with pytest.raises(ollama.ResponseError, match="no memory"):
        list(client.chat("m", [user("hi")], stream=True))
    assert world.sql("SELECT outcome, error FROM calls") == [("cut", "no memory")]
    with pytest.raises(ollama.ResponseError) as caught:
        ollama.Client(world.url("nowhere")).chat("m", [user("hi")])
    assert caught.value.error.startswith("clawmini: unknown provider")


def test_its_other_paths_pass_at_the_servers_root(world, client):
    world.provider.usual = lambda request: Raw(200, json.dumps({"models": [], "response": "x"}).encode())
    client.list()
    client.generate("m", "hi")
    assert world.provider.last.json["prompt"] == "hi"
    world.http("ollama/")
    world.http("ollama/v1/models")
    assert [request.path for request in world.provider.requests] == [
        "/api/tags",
        "/api/generate",
        "/",
        "/v1/models",
    ]
    assert world.sql("SELECT client, requests FROM unstamped") == [("ollama-python", 1)]


def test_a_tool_that_printed_nothing_gets_its_stamp(world, client):
    world.provider.will(say(calls=[("wait", {})]))
    call = client.chat("m", [user("Wait")]).message
    world.later(minutes=10)
    client.chat("m", [user("Wait"), call, {"role": "tool", "content": ""}])  # the library leaves "" out
    assert "09:17 EDT" in world.provider.last.json["messages"][-1]["content"]


def test_loading_a_model_is_not_counted_as_unstamped(world, client):
    world.provider.usual = lambda request: Raw(200, b'{"message": {"role": "assistant"}, "response": ""}')
    client.chat("m")
    client.generate("m", keep_alive=0)
    world.http("ollama/api/chat", {"model": "m"})
    assert (len(world.provider.requests), world.sql("SELECT * FROM unstamped")) == (3, [])
