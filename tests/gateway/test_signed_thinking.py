import json
from uuid import uuid4

import pytest

from tests.support.client import Client, assistant, stamped, text, user
from tests.support.provider import Pause, refuse
from tests.support.replies import say

PROMPT = "<env>\n  Today's date: Mon Mar 30 2026\n</env>"


@pytest.fixture
def strict(provider):
    """Refuses a request in which anything before a signed block has changed."""
    signed = {}

    def answer(request):
        before = [
            json.dumps([request.json["system"], request.messages[:n]])
            for n in range(len(request.messages) + 1)
        ]
        for at, message in enumerate(request.messages):
            if message["role"] == "assistant" and signed[message["content"][0]["signature"]] != before[at]:
                return refuse(400, "invalid signature")
        signed[signature := uuid4().hex] = before[-1]
        return say("ok", " then", signature=signature)

    provider.usual = answer
    return signed


def thought(signature, words):
    return assistant([{"type": "thinking", "thinking": "Hm.", "signature": signature}, text(words)])


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize("styles", [[True, "weekday", False, True], [False, True, "[{time}] ", False]])
def test_every_request_is_accepted_whatever_the_style_does(world, styles):
    client = Client(world, "claude", system=PROMPT)
    for style in styles:
        world.configure(timestampPrefix=style).restart()
        seen = client.say("go")
    assert [said != "go" for said in seen] == list(map(bool, styles))
    assert ("date" in world.provider.last.json["system"]) == (not styles[0])


def test_thinking_signed_off_the_gateway_leaves_what_is_before_it_untouched(world, strict):
    strict["direct"] = json.dumps([PROMPT, [user("one")]])
    client = Client(world, "claude", system=PROMPT)
    client.history = [user("one"), thought("direct", "ok")]
    client.say("two")
    assert client.say("three") == ["one", stamped("09:07", "two"), stamped("09:07", "three")]


@pytest.mark.usefixtures("strict")
def test_two_conversations_that_differ_only_in_their_signatures_are_told_apart(world):
    first, second = (Client(world, "claude", system=PROMPT) for _ in range(2))
    first.say("hi")
    world.later(minutes=1)
    second.say("hi")
    assert [client.say("more")[0].partition("\n")[0] for client in (first, second)] == [
        stamped("09:07", "hi"),
        stamped("09:08", "hi"),
    ]


@pytest.mark.parametrize("turns_before", [0, 2])
def test_a_reply_that_was_lost_in_a_kill_is_still_known_as_ours(idle, strict, turns_before):
    idle.cli("up")
    client = Client(idle, "claude", system=PROMPT)
    for _ in range(turns_before):
        client.say("earlier")
    answer = idle.provider.usual
    idle.provider.usual = lambda request: Pause(answer(request), after='"ok"')
    response = idle.open(
        client.path, client.body([*client.history, user("lost")]) | {"stream": True}
    ).getresponse()
    while b'"ok"' not in response.readline():
        pass
    idle.kill()
    idle.provider.usual = answer
    idle.configure(timestampPrefix=False).cli("up")
    client.history += [user("lost"), thought(list(strict)[-1], "ok")]
    client.say("next")
    assert [said.startswith("[") for said in client.say("last")] == [True] * (turns_before + 1) + [False] * 2
