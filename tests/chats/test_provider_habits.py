"""Where providers that share a wire format differ."""

import json

import pytest

from clawmini.chats.failures import meaning_of
from tests.support.provider import Raw
from tests.support.replies import event, say


def stream(*deltas):
    return Raw(200, [*(event({"choices": [{"delta": delta}]}) for delta in deltas), b"data: [DONE]\n\n"])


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


def test_reasoning_goes_back_whole_to_the_model_that_did_it(world):
    detail = {"type": "reasoning.text", "index": 0}
    fragments = [detail | {"text": "H"}, detail | {"text": "m."}, detail | {"signature": "s"}]
    world.provider.will(
        stream({"reasoning_content": "Hm."}, {"content": "one"}),
        stream(*({"reasoning_details": [fragment]} for fragment in fragments), {"content": "two"}),
    )
    for text in ("a", "b", "c"):
        world.send(text)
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
