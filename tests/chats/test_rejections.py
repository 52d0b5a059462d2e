"""An error that clawmini does not know must neither cost a message nor stop a chat for good."""

from itertools import pairwise

import pytest

from clawmini.chats import failures
from tests.support.client import extends
from tests.support.provider import Pause, Raw, refuse
from tests.support.replies import event, say


def rejects(world, is_bad, status=400, words="error 7"):
    world.provider.usual = lambda request: refuse(status, words) if is_bad(request) else say("ok")


def sent(world):
    return [text.partition("] ")[2] for text in world.provider.last.texts]


@pytest.mark.parametrize("status", [400, 403, 422])
def test_a_message_goes_along_after_one_rejection(world, api, status):
    world.configure(model=f"{api}/m").provider.will(refuse(status, "error 7"))
    assert world.send("one").error == f"{api} answered {status}: error 7"
    assert (world.send("two").notices, sent(world)) == ([], ["one", "two"])


def test_a_fault_of_the_account_is_not_tried_in_other_ways(world):
    rejects(world, lambda request: True, words="Your credit balance is too low")
    assert all(world.send(words).error for words in ("one", "two"))
    assert len(world.provider.requests) == 2


def test_nothing_is_lost_while_every_request_is_rejected(world):
    world.send("one")
    rejects(world, lambda request: True)
    assert all(world.send(words).error for words in ("two", "three", "four"))
    rejects(world, lambda request: False)
    assert (world.send("five").notices, sent(world)) == ([], ["one", "two", "three", "four", "five"])
    assert {"tools", "stream_options"} <= set(world.provider.last.json)


@pytest.mark.parametrize("field", ["stream_options", "cache_control"])
def test_a_field_that_the_error_names_is_left_out_from_then_on(world, field):
    world.configure(model="claude/m" if field == "cache_control" else "openai-chat/m")
    rejects(world, lambda request: field in request.json, words=f"Unrecognized request argument: {field}")
    assert [world.send("one"), world.send("two", chat="other")] == ["ok", "ok"]
    assert (world.outcomes(), "tools" in world.provider.last.json) == (["failed", "ok", "ok"], True)


def test_an_outage_changes_nothing(world):
    world.provider.will(*[refuse(500, "Internal server error")] * 6)
    assert [bool(world.send(words).error) for words in ("one", "two", "three")] == [True, True, False]
    assert (len(world.provider.requests), "tools" in world.provider.last.json) == (7, True)


@pytest.mark.parametrize("status", [400, 500])
def test_a_chat_whose_tool_round_is_rejected_goes_on_without_tools(world, status):
    world.provider.will(say(calls=[("current_time", {})]))
    rejects(world, lambda request: b"tool_call_id" in request.body, status)
    assert world.send("one").error
    assert world.send("two").notices == ["m takes this chat only without tools or thinking"]
    assert (world.send("three"), sent(world)) == ("ok", ["one", "two", "three"])
    world.send("elsewhere", chat="other")
    assert "tools" in world.provider.last.json


def test_a_chat_that_is_too_long_in_unknown_words_is_cut_and_keeps_its_newest_messages(world, api):
    rejects(world.configure(model=f"{api}/m"), lambda request: len(request.texts) > 8)
    said = [world.send(str(number)) for number in range(10)]
    assert [number for number, one in enumerate(said) if one.error] == [8]
    assert (sent(world)[-4:], "tools" in world.provider.last.json) == (["6", "7", "8", "9"], True)
    assert ("outgrew" in said[9].notices[0], world.sql("SELECT * FROM marks")) == (True, [])


def test_a_message_is_left_out_once_it_is_shown_to_be_the_cause(world):
    rejects(world, lambda request: b"poison" in request.body)
    world.send("one")
    world.provider.will(refuse(401, "a wrong key"))
    assert [bool(world.send(words).error) for words in ("poison", "two")] == [True, True]
    assert "no longer sent" in world.send("three").notices[0]
    world.restart()
    assert (world.send("four"), sent(world)) == ("ok", ["one", "two", "three", "four"])
    assert "tools" in world.provider.last.json


@pytest.fixture
def no_delay(monkeypatch):
    monkeypatch.setattr(failures, "delay", lambda *_: 0)


def in_stream(words, thinks=False):
    thought = event({"choices": [{"index": 0, "delta": {"reasoning_content": "Hm."}}]})
    return Raw(200, [thought] * thinks + [event({"error": {"message": words}})])


@pytest.mark.parametrize("thinks", [False, True])
def test_an_error_inside_a_stream_does_not_stop_a_chat(world, no_delay, thinks):
    world.provider.usual = lambda r: in_stream("error 7", thinks) if len(r.texts) > 8 else say("ok")
    said = [world.send(str(number)) for number in range(11)]
    assert [number for number, one in enumerate(said) if one.error] == [8]
    assert (sent(world)[-4:], "tools" in world.provider.last.json) == (["7", "8", "9", "10"], True)


def test_a_reply_that_fails_as_it_begins_settles_no_cut_and_blames_no_message(world, no_delay):
    world.send("one")
    world.provider.usual = lambda request: in_stream("error 7", thinks=True)
    assert all(world.send(words).error for words in ("two", "three", "four"))
    rejects(world, lambda request: False)
    assert (world.send("five").notices, sent(world)) == ([], ["one", "two", "three", "four", "five"])


@pytest.mark.parametrize("words", ["Overloaded", "Rate limit exceeded", None])
def test_an_outage_inside_a_stream_is_only_tried_again(world, no_delay, words):
    world.provider.usual = lambda request: in_stream(words) if words else Pause(say("ok"), then="stop")
    assert all(world.send(words).error for words in ("one", "two"))
    assert len(world.provider.requests) == 6


def test_a_rate_limit_does_not_end_the_search_for_a_request_that_passes(world):
    def answer(request):
        if len(world.provider.requests) % 2:
            return refuse(429, "slow down")
        return refuse(400, "error 7") if len(request.texts) > 1 else say("ok")

    world.provider.usual = answer
    assert [bool(world.send(words).error) for words in "abc"] == [False, True, False]


def test_another_models_rejection_does_not_count_against_this_one(world):
    world.provider.will(*[refuse(400, "error 7")] * 2)
    assert world.send("one", model="openai-chat/other").error
    assert world.send("two").error
    assert (world.send("three").notices, "tools" in world.provider.last.json) == ([], True)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (403, "Your account has been flagged; contact support"),
        (500, "cannot load the model: not enough memory for this context size"),
        (413, "a proxy takes nothing"),
    ],
)
def test_words_that_only_seem_to_blame_a_message_do_not_cost_it(world, status, words):
    world.send("one")
    rejects(world, lambda request: True, status, words)
    assert all(world.send(words).error for words in ("two", "three"))
    rejects(world, lambda request: False)
    assert (world.send("four").notices, sent(world)) == ([], ["one", "two", "three", "four"])


def test_a_model_with_no_room_for_the_tools_gets_the_chat_without_them(world):
    world.send("one")
    rejects(world, lambda request: len(request.body) > 1000, words="the prompt is too long")
    assert world.send("two").error
    assert (world.send("three"), sent(world)) == ("ok", ["one", "two", "three"])


def alternating(request):
    roles = [message["role"] for message in request.messages if message["role"] != "system"]
    if request.json["model"] == "gemma" and "tools" in request.json:
        return refuse(400, "gemma does not support tools")
    if request.json["model"] == "gemma" and (roles[0] != "user" or any(a == b for a, b in pairwise(roles))):
        return refuse(500, "Conversation roles must alternate user/assistant")
    return say("ok")


def test_what_one_model_cannot_take_in_a_row_still_goes_to_another(world):
    world.provider.usual = alternating
    world.provider.will(refuse(404, "gone"))
    world.send("one")
    world.send("two")
    before = world.provider.last
    assert (world.send("three", model="openai-chat/gemma"), sent(world)) == ("ok", ["two", "three"])
    world.send("four")
    assert extends(before, world.provider.last)
    world.provider.will(refuse(404, "gone"))
    world.send("five", model="openai-chat/gemma")
    assert "no unanswered ones" in world.send("six", model="openai-chat/gemma").notices[0]


def test_two_replies_in_a_row_or_one_at_the_start_do_not_stop_such_a_model(world):
    world.cli("import", "-", "--chat", "default", input='{"role": "agent", "content": "Welcome."}')
    world.provider.usual = alternating
    world.provider.will(say("Let me look.", calls=[("current_time", {})]))
    world.send("one")
    assert (world.send("two", model="openai-chat/gemma"), sent(world)) == ("ok", ["one", "two"])


def test_what_an_error_showed_holds_only_for_that_provider(world):
    world.provider.will(refuse(400, "Function tools are not supported for m in /v1/chat/completions"))
    assert world.send("one").notices
    world.send("two", model="openai-responses/m")
    assert "tools" in world.provider.last.json
