"""Conversations of which the provider holds or rewrites a part."""

import json

import anthropic
import openai
import pytest

from tests.support import replies
from tests.support.client import Client, assistant, stamped, text, user
from tests.support.provider import Pause, Raw
from tests.support.replies import say

SIGNATURES = [f"signature-{number:010}" for number in range(3)]


def as_json(value):
    return Raw(200, json.dumps(value).encode())


def chat_count(world):
    return world.column("SELECT count(*) FROM chats")[0]


@pytest.mark.parametrize("pending", [[], ["two"]])
@pytest.mark.parametrize("keeps_ids", [False, True])
def test_a_compacted_response_goes_on_with_each_stamp_once(world, pending, keeps_ids):
    client, sdk = (
        Client(world, "openai-responses"),
        openai.OpenAI(base_url=world.url("openai-responses"), api_key="k"),
    )
    client.say("one")
    world.later(minutes=1)

    def compact(request):
        kept = [item for item in request.messages if item.get("role") == "user"]
        kept = [item | {"id": f"msg_{n:020}"} if keeps_ids else item for n, item in enumerate(kept)]
        summary = {"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAA" * 9}
        return as_json({"id": "resp_c", "object": "response.compaction", "output": [*kept, summary]})

    usual, world.provider.usual = world.provider.usual, compact
    compacted = sdk.responses.compact(model="m", input=client.history + list(map(user, pending)))
    expected = [stamped("09:07", "one"), *(stamped("09:08", words) for words in pending)]
    assert world.provider.last.texts == expected
    world.provider.usual, client.history = usual, compacted.to_dict(warnings=False)["output"]
    world.later(minutes=1)
    client.say("three")
    assert client.say("four") == [*expected, stamped("09:09", "three"), stamped("09:09", "four")]
    assert (world.said(), chat_count(world)) == (["one", *pending, "three", "four"], 1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_is_made_in_the_background_is_stored_when_it_is_fetched(world, stream):
    sdk, answer = openai.OpenAI(base_url=world.url("openai-responses"), api_key="k"), say("At last.", id="1")
    queued = {"id": "resp_1", "object": "response", "status": "queued", "background": True, "output": []}
    done = Raw(200, replies.responses(answer, True)) if stream else as_json(replies.responses(answer, False))
    world.provider.will(
        as_json(queued), Raw(500, b"{}", {"retry-after-ms": "1"}), as_json(queued), done, done
    )
    sdk.responses.create(model="m", input="Think hard.", background=True)
    assert (sdk.responses.retrieve("resp_1").status, world.outcomes()) == ("queued", ["pending"])
    world.restart()
    for _ in range(2):
        assert list(sdk.responses.retrieve("resp_1", stream=stream))
    assert world.sql("SELECT outcome, output_tokens FROM calls") == [("ok", 3)]
    world.later(minutes=1)
    Client(world, "openai-responses").ask([user("Think hard."), assistant("At last."), user("Why?")])
    assert world.provider.last.texts == [stamped("09:07", "Think hard."), stamped("09:08", "Why?")]
    assert (world.said("assistant")[0], len(world.said("assistant")), chat_count(world)) == ("At last.", 2, 1)


def test_a_background_stream_that_breaks_off_can_still_be_fetched(world):
    created = replies.event({"type": "response.created", "response": {"id": "resp_1", "background": True}})
    world.provider.will(Raw(200, [created]), as_json(replies.responses(say("At last.", id="1"), False)))
    Client(world, "openai-responses", stream=True, background=True).post([user("Think hard.")])
    world.http("openai-responses/responses/resp_1")
    assert (world.said("assistant"), world.outcomes()) == (["At last."], ["ok"])


def test_a_thread_that_anthropic_holds_is_one_chat_also_when_a_reply_is_resumed(world):
    world.configure(timestampPrefix="{elapsed} ")
    world.provider.will(say("a", id="1"), say("b", id="2", stop="pause_turn"), say("c", id="3"))
    thread = anthropic.Anthropic(base_url=world.url("claude"), api_key="k").beta.messages
    for previous, said in [(None, ["yes"]), ("msg_1", ["yes"]), ("msg_2", []), ("msg_3", ["yes"])]:
        state = {"type": "continue", "previous_message_id": previous} if previous else {"type": "create"}
        thread.create(model="m", max_tokens=9, messages=list(map(user, said)), thread=state)
        world.later(minutes=1)
    contents = [
        [message["content"] for message in request.json["messages"]] for request in world.provider.requests
    ]
    assert contents == [["+0m yes"], ["+1m yes"], [], ["+2m yes"]]
    assert world.sql("SELECT chat_id, parent_id FROM messages") == [(1, None), *((1, n) for n in range(1, 7))]
    assert world.column("SELECT DISTINCT cache_break FROM calls") == [None]


@pytest.mark.parametrize("turns", [["one"], ["one", "two"]])
def test_anthropic_compacts_a_request_that_was_already_sent(world, turns):
    client = Client(world, "claude")
    for words in turns:
        sent = client.say(words)
        world.later(minutes=20)
    block = {"type": "compaction", "content": "They counted.", "signature": SIGNATURES[0]}
    world.provider.will(as_json({"id": "msg_c", "content": [block], "stop_reason": "compaction"}))
    summary = Client(world, "claude", compaction={"type": "summarize"}).ask(client.history[:-1])
    assert world.provider.last.texts == sent
    client.history[:-1] = summary
    client.say("next")
    assert (world.said(), chat_count(world)) == ([*turns, "next"], 1)
    assert world.column("SELECT count(*) FROM history WHERE created_at IS NULL") == [0]


@pytest.mark.parametrize("signed", [(0,), (1,), (0, 1)])
def test_a_paused_reply_that_the_sdk_merges_with_its_continuation_changes_nothing_before_it(world, signed):
    client = Client(world, "claude")
    first, second = (SIGNATURES[n] if n in signed else None for n in range(2))
    world.provider.will(
        say("Searching.", signature=first, stop="pause_turn"), say("Found.", signature=second)
    )
    client.say("find it")
    world.later(minutes=1)
    assert client.say() == [stamped("09:07", "find it")]
    client.history[1:] = [assistant([block for reply in client.history[1:] for block in reply["content"]])]
    assert client.say("thanks") == [stamped("09:07", "find it"), stamped("09:08", "thanks")]
    assert (world.said("assistant")[:2], len(world.said("assistant")), chat_count(world)) == (
        ["Searching.", "Found."],
        3,
        1,
    )


def test_a_signed_reply_that_is_resumed_in_another_form_is_no_prefill(world):
    client = Client(world, "claude", stream=True)
    world.provider.will(Pause(say("One, ", "two", signature=SIGNATURES[0]), after="One", then="stop"))
    client.post([user("count")])
    world.later(minutes=1)
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURES[0]}
    client.post([user("count"), assistant([thinking, text("One,"), text("and")])])
    assert (world.provider.last.texts, world.said()) == ([stamped("09:07", "count")], ["count"])
