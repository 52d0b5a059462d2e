"""Where providers that share a wire format differ."""

import json

import pytest

from clawmini.chats.failures import meaning_of
from tests.support.client import text, user
from tests.support.provider import Raw
from tests.support.replies import event, say


def stream(*deltas, stop=None):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": stop}]
    return Raw(200, [*(event({"choices": [choice]}) for choice in choices), b"data: [DONE]\n\n"])


def thinking(words):
    return {"type": "thinking", "thinking": [text(words)]}


def call(call_id, zone, **more):
    return {
        "id": call_id,
        "function": {"name": "current_time", "arguments": json.dumps({"timezone": zone})},
    } | more


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_parallel_calls_that_are_not_numbered_apart_all_run_and_keep_their_signatures(world, index):
    signed = call("a", "asia/tokyo", extra_content={"google": {"thought_signature": "s"}}, **index)
    world.provider.will(stream({"tool_calls": [signed]}, {"tool_calls": [call("b", "UTC", **index)]}))
    world.send("go")
    assert world.said("tool") == [
        "Mon 2026-03-30 22:07:00 GMT+9 (Asia/Tokyo)",
        "Mon 2026-03-30 13:07:00 UTC (UTC)",
    ]
    assert world.provider.last.messages[1]["tool_calls"][0]["extra_content"] == signed["extra_content"]


SIGNATURE = {"extra_content": {"google": {"thought_signature": "s"}}}


@pytest.mark.parametrize(
    "late",
    [
        {"tool_calls": [SIGNATURE | {"index": 0}]},
        {"tool_calls": [SIGNATURE | {"id": "a", "index": 0, "function": None}]},
        {"tool_calls": [SIGNATURE]},
        SIGNATURE,
    ],
)
def test_a_signature_that_comes_after_its_call_goes_back_with_it(world, late):
    world.provider.will(stream({"tool_calls": [call("a", "UTC", index=0)]}, late))
    world.send("go")
    assert world.provider.last.messages[1]["tool_calls"] == [call("a", "UTC", type="function") | SIGNATURE]


def test_content_that_streams_as_lists_is_shown_stored_and_sent_back_whole(world):
    pieces = ([thinking("H")], [thinking("m."), text("No,")], [text(" do not")], " take both.")
    world.provider.will(*[stream(*({"content": piece} for piece in pieces))] * 2)
    assert world.send("Both?") == "No, do not take both."
    world.http("openai-chat/chat/completions", {"stream": True, "messages": [user("Both?")]})
    assert (
        world.sql("SELECT content, attachments FROM messages WHERE role = 'assistant'")
        == [("No, do not take both.", 0)] * 2
    )
    world.send("Sure?")
    assert world.provider.last.messages[1]["content"] == [thinking("Hm."), text("No, do not take both.")]
    world.send("And you?", model="openai-chat/other")
    assert world.provider.last.messages[1]["content"] == "No, do not take both."


@pytest.mark.parametrize("stop", ["length", "model_length", "insufficient_system_resource", "abort"])
def test_a_reply_that_ends_early_is_marked_as_cut_short_and_its_calls_do_not_run(world, stop):
    world.provider.usual = lambda request: say("Take two of", calls=[("current_time", {})], stop=stop)
    said = world.send("How many?")
    assert stop in said.error if said.error else "limit of tokens" in said.notices[0]
    for streams in (False, True):
        world.http("openai-chat/chat/completions", {"stream": streams, "messages": [user(f"{streams}?")]})
    assert world.column("SELECT content FROM messages WHERE partial") == ["Take two of"] * 3
    assert world.said("tool") == []
    assert "(cut short)" in world.cli("history").stdout


def test_reasoning_goes_back_whole_to_the_model_that_did_it(world):
    detail = {"type": "reasoning.text", "index": 0}
    fragments = [detail | {"text": "H"}, detail | {"text": "m."}, detail | {"signature": "s"}]
    world.provider.will(
        stream({"reasoning_content": "Hm."}, {"content": "one"}),
        stream(*({"reasoning_details": [fragment]} for fragment in fragments), {"content": "two"}),
    )
    for words in ("a", "b", "c"):
        world.send(words)
    assert world.provider.last.messages[3]["reasoning_details"] == [
        detail | {"text": "Hm.", "signature": "s"}
    ]
    world.configure(timestampPrefix=False).send("d")
    assert [len(message) for message in world.provider.last.messages[1:4:2]] == [
        3,
        2,
    ]  # only the unsigned stays
    world.send("e", model="openai-chat/other")
    assert b"reasoning" not in world.provider.last.body


def test_a_responses_reply_keeps_its_phase(world):
    item = {"type": "message", "role": "assistant", "phase": "final_answer", "content": "Done."}
    world.configure(model="openai-responses/m").provider.will(
        Raw(200, json.dumps({"output": [item]}).encode())
    )
    world.send("one")
    world.send("two")
    assert world.provider.last.messages[1] == item


def test_claude_is_asked_to_cache_through_openrouter(idle):
    previews = [
        idle.objects("preview", "--model", f"openrouter/{model}")[0] for model in ("anthropic/x", "openai/x")
    ]
    assert ["cache_control" in request for request in previews] == [True, False]


def test_the_error_behind_a_router_is_shown(world):
    wrapped = {
        "error": {"message": "Provider returned error", "metadata": {"raw": "credit balance is too low"}}
    }
    world.provider.will(Raw(400, json.dumps(wrapped).encode()))
    assert world.send("hi").error.endswith("Provider returned error: credit balance is too low")


def test_a_filtered_reply_is_a_refusal_and_a_failed_one_is_tried_again(world):
    world.provider.will(say(stop="content_filter"), say(stop="error"))
    assert "declined to answer" in world.send("one").error
    assert (world.send("two"), len(world.provider.last.texts)) == ("reply 3", 1)


@pytest.mark.parametrize(
    ("status", "words", "meaning"),
    [
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "too long"),
        (400, "Input tokens exceed the configured limit", "too long"),
        (429, "too many tokens per minute", "passing"),
        (400, "Function calling is not enabled for models/x", "no tools"),
        (400, "You have reached your specified API usage limits", "final"),
        (400, "User location is not supported", "final"),
        (200, "invalid_prompt: no", "refused"),
    ],
)
def test_what_an_error_means(status, words, meaning):
    assert meaning_of(status, {}, words) == meaning
