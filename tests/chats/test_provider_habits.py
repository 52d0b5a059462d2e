"""Where providers that share a wire format differ."""

import json
import re
from itertools import pairwise

import pytest

from clawmini.chats.failures import meaning_of
from tests.support.client import text, user
from tests.support.provider import Raw, refuse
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


def previewed(world, model, *more):
    return world.objects("preview", "--model", model, *more)[0]


def test_claude_is_asked_to_cache_through_openrouter(idle):
    previews = [
        previewed(idle, f"openrouter/{model}") for model in ("anthropic/x", "~anthropic/x", "openai/x")
    ]
    assert ["cache_control" in request for request in previews] == [True, True, False]


def test_openai_gets_a_cache_key_for_each_chat_and_nobody_else_does(world):
    world.send("one")
    world.send("two", chat="other")
    key = previewed(world, "openai/m")["prompt_cache_key"]
    assert key != previewed(world, "openai/m", "--chat", "other")["prompt_cache_key"]
    world.send("three", model="openai-responses/m")
    assert key == previewed(world, "openai/m")["prompt_cache_key"]
    assert "prompt_cache_key" not in world.provider.last.json


def lacks_reasoning(messages):
    return any(one["role"] == "assistant" and "reasoning_content" not in one for one in messages)


def lacks_signature(messages):
    return any("extra_content" not in one["tool_calls"][0] for one in messages if "tool_calls" in one)


def has_long_ids(messages):
    calls = [call["id"] for one in messages for call in one.get("tool_calls", ())]
    assert calls == [one["tool_call_id"] for one in messages if one["role"] == "tool"]
    return any(not re.fullmatch("[a-zA-Z0-9]{9}", one) for one in calls)


def has_user_after_result(messages):
    return ("tool", "user") in pairwise(one["role"] for one in messages)


@pytest.mark.parametrize(
    ("model", "is_wrong", "error"),
    [
        ("deepseek/m", lacks_reasoning, "The `reasoning_content` in the thinking mode must be passed back"),
        ("gemini/gemini-3", lacks_signature, "Function call is missing a thought_signature"),
        ("mistral/m", has_long_ids, "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."),
        ("mistral/m", has_user_after_result, "Unexpected role 'user' after role 'tool'"),
    ],
)
def test_what_a_provider_needs_is_known_by_its_host_and_learned_elsewhere(world, model, is_wrong, error):
    mistral = {"mistral": {"baseUrl": "https://api.mistral.ai/v1"}}
    world.configure(providers=world.settings["providers"] | mistral)
    looks = [say(calls=[("current_time", {})] * 2) for _ in range(2)]
    world.provider.will(looks[0], say("Noon."), looks[1], refuse(404, "gone"))
    world.provider.will(refuse(404, "gone"))
    for words in ("one", "two", "three"):
        world.send(words)
    assert is_wrong(previewed(world, "openai-chat/m")["messages"])
    assert not is_wrong(previewed(world, model)["messages"])

    world.provider.usual = lambda request: refuse(400, error) if is_wrong(request.messages) else say("ok")
    assert [world.send(words, model="openai-chat/other") for words in ("four", "five")] == ["ok", "ok"]
    assert (len(world.provider.last.texts), "tools" in world.provider.last.json) == (5, True)
    assert world.outcomes()[-3:] == ["failed", "ok", "ok"]


def test_deepseek_gets_its_own_reasoning_back_and_an_empty_one_where_it_had_none(world):
    world.configure(model="openai-chat/deepseek/m").provider.will(
        stream({"reasoning_content": "Hm."}, {"content": "a"}),
        stream({"reasoning_content": "", "content": "b"}),
    )
    for words in ("one", "two", "three"):
        world.send(words)
    assert [one["reasoning_content"] for one in world.provider.last.messages[1::2]] == ["Hm.", ""]


def test_claude_has_room_to_think_and_a_model_with_less_still_answers(world):
    def answer(request):
        asked, most = request.json["max_tokens"], int(request.json["model"])
        if asked > most:
            return refuse(400, f"max_tokens: {asked} > {most}, which is the maximum allowed")
        return say(signature="s", stop="max_tokens") if most > 12_000 > asked else say("ok")

    world.provider.usual = answer
    assert [world.send("hi", model=f"claude/{most}") for most in (32_000, 8192, 4096)] == ["ok"] * 3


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
        (400, "You have reached your specified API usage limits", "final"),
        (400, "User location is not supported", "final"),
        (200, "invalid_prompt: no", "refused"),
    ],
)
def test_what_an_error_means(status, words, meaning):
    assert meaning_of(status, {}, words) == meaning
