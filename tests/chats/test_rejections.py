"""An error that clawmini does not know must neither cost a message nor stop a chat for good."""

import pytest

from tests.support.provider import refuse
from tests.support.replies import say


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
