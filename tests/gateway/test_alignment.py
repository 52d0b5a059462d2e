from itertools import pairwise

import pytest

from tests.support.client import Client, assistant, extends, stamped, system, text, user
from tests.support.provider import Pause, refuse
from tests.support.replies import say
from tests.support.world import until


def talk(client, *texts):
    """One message a minute."""
    for words in texts:
        seen = client.say(words)
        client.world.later(minutes=1)
    return seen


def chats(world):
    return world.column("SELECT name FROM chats ORDER BY id")


def test_each_message_keeps_its_time_and_is_stored_once(world, api):
    client = Client(world, api)
    world.provider.will(say("Looking.", calls=[("read", {"path": "a"})]))
    talk(client, "one")
    client.say(client.tool_result("contents"))
    world.restart()
    assert talk(client, "two", "three") == [
        stamped("09:07", "one"),
        stamped("09:08", "two"),
        stamped("09:09", "three"),
    ]
    assert all(extends(*pair) for pair in pairwise(world.provider.requests))
    roles = ["user", "assistant", "tool", "assistant", "user", "assistant", "user", "assistant"]
    assert world.column("SELECT role FROM history") == roles
    assert chats(world) == ["client/one"]


def test_hi_on_friday_is_not_mondays_hi(world, api):
    world.provider.usual = lambda request: say("Hello!")
    monday, friday = Client(world, api), Client(world, api)
    monday.say("hi")
    world.later(days=4)
    assert talk(friday, "hi", "more", "and more")[0] == stamped("09:07", "hi", "2026-04-03")
    friday.history = friday.history[:2]
    assert friday.say("more, edited")[0] == stamped("09:07", "hi", "2026-04-03")
    assert world.column("SELECT chat FROM history WHERE content = 'more, edited'") == chats(world)[1:]
    assert len(chats(world)) == 2


@pytest.mark.parametrize("restart", [False, True])
def test_two_conversations_that_differ_only_in_their_system_prompts_are_told_apart(world, restart):
    world.provider.usual = lambda request: say("Hello!")
    pirate, butler = Client(world), Client(world)
    pirate.history, butler.history = [system("Be a pirate.")], [system("Be a butler.")]
    talk(pirate, "hi")
    talk(butler, "hi")
    if restart:
        world.restart()
    assert [talk(one, "more")[0] for one in (pirate, butler)] == [
        stamped("09:07", "hi"),
        stamped("09:08", "hi"),
    ]


def test_yes_three_times_is_three_rows(world):
    world.provider.usual = lambda request: say("ok")
    seen = talk(Client(world), "yes", "yes", "yes")
    assert seen == [stamped(clock, "yes") for clock in ("09:07", "09:08", "09:09")]
    assert world.said() == ["yes"] * 3


def test_a_repeat_is_a_retry_only_after_a_recent_failure(world, api):
    client = Client(world, api)
    world.provider.will(refuse(500, "oops"))
    assert client.post([user("hi")]).status == 500
    for wait, rows in [({"minutes": 2}, 1), ({"minutes": 1}, 2)]:
        world.later(**wait)
        client.post([user("hi")])
        assert len(world.said()) == rows
    world.provider.will(refuse(500, "oops"))
    client.post([user("hi")])
    world.later(days=4)
    client.post([user("hi")])
    assert [request.texts[0][9:17] for request in world.provider.requests] == [
        *["30 09:07"] * 2,
        *["30 09:10"] * 2,
        "03 09:10",
    ]


def test_an_edit_keeps_earlier_stamps_and_the_old_branch(world, api):
    client = Client(world, api)
    talk(client, "one", "two", "three")
    old, client.history = client.history, client.history[:2]
    assert talk(client, "two, edited") == [stamped("09:07", "one"), stamped("09:10", "two, edited")]
    client.history = old
    assert talk(client, "four")[1:3] == [stamped("09:08", "two"), stamped("09:09", "three")]
    assert world.said() == ["one", "two", "three", "two, edited", "four"]
    assert len(chats(world)) == 1


def test_stamps_outlast_trimming_and_blanked_tool_output(world, api):
    client = Client(world, api)
    talk(client, "one")
    world.provider.will(say(calls=[("read", {})]))
    talk(client, "yes")
    result, blank = client.tool_result("long output"), client.tool_result("[cleared]")
    client.say(result)
    talk(client, "yes")
    dropped, client.history = client.history[:2], [blank if m == result else m for m in client.history[2:]]
    assert talk(client, "four") == [
        stamped("09:08", "yes"),
        stamped("09:09", "yes"),
        stamped("09:10", "four"),
    ]
    client.history[:0] = dropped
    assert talk(client, "five")[0] == stamped("09:07", "one")
    assert world.said() == ["one", "yes", "yes", "four", "five"]


def test_a_summary_in_place_of_old_turns_leaves_the_rest_stamped(world):
    client = Client(world)
    talk(client, "one", "two", "three")
    client.history[:4] = [user("Summary: two things were said.")]
    assert talk(client, "four") == [
        "Summary: two things were said.",
        stamped("09:09", "three"),
        stamped("09:10", "four"),
    ]


def test_a_conversation_first_seen_late_gets_no_invented_times(world, api):
    client = Client(world, api)
    client.history = [m for n in range(9) for m in (user(f"q{n}"), assistant(f"a{n}"))]
    unknown = [f"q{n}" for n in range(9)]
    assert talk(client, "tenth", "eleventh") == [
        *unknown,
        stamped("09:07", "tenth"),
        stamped("09:08", "eleventh"),
    ]
    assert world.sql("SELECT count(*), count(created_at) FROM history") == [(22, 4)]


def test_a_stranger_that_ends_as_one_of_ours_does_not_get_its_times(world):
    world.provider.usual = lambda request: say("Done.")
    talk(Client(world), "delete the cache", "yes")
    stranger = Client(world)
    stranger.history = [user("rename it"), assistant("Shall I?"), user("yes"), assistant("Done.")]
    assert talk(stranger, "thanks") == ["rename it", "yes", stamped("09:09", "thanks")]


def test_with_two_equal_branches_that_both_went_on_no_stamp_beats_a_wrong_one(world):
    world.provider.usual = lambda request: say("Hello!")
    talk(Client(world), "hi", "a")
    talk(Client(world), "hi", "b")
    Client(world).ask([user("hi"), assistant("Hello!"), user("c")])
    assert world.provider.last.texts == ["hi", stamped("09:11", "c")]


def test_a_conversation_first_seen_in_a_tool_round_waits_for_the_person(world):
    client = Client(world)
    call = {"id": "call_1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    client.history = [user("old"), {"role": "assistant", "content": None, "tool_calls": [call]}]
    assert client.say(client.tool_result("x")) == ["old"]
    assert client.say("new") == ["old", stamped("09:07", "new")]
    assert len(chats(world)) == 1


def test_the_message_before_a_prefill_is_stamped_and_stays_so(world):
    client = Client(world, "claude")
    world.provider.will(say('"a": 1}'))
    client.ask([user("as JSON"), assistant("{")])
    assert world.provider.last.messages == [user(stamped("09:07", "as JSON")), assistant("{")]
    world.later(minutes=1)
    client.ask([user("as JSON"), assistant('{"a": 1}'), user("more")])
    assert world.provider.last.texts == [stamped("09:07", "as JSON"), stamped("09:08", "more")]


def test_a_reply_that_the_client_cut_elsewhere_costs_no_stamp(world):
    client = Client(world, stream=True)
    slow = world.provider.will(Pause(say("one ", "two ", "three"), after="two"))
    connection = world.open(client.path, client.body([user("count")]))
    with connection.getresponse() as response:
        while b"two" not in response.readline():
            pass
    connection.close()
    assert slow.hung_up.wait(10)
    until(lambda: world.outcomes() == ["cancelled"])
    world.later(hours=1)
    client.post([user("count"), assistant("one"), user("stop")])
    assert world.provider.last.texts == [stamped("09:07", "count"), stamped("10:07", "stop")]


def test_an_opening_that_got_no_reply_is_not_that_of_a_stranger_that_did(world):
    world.provider.will(refuse(500, "oops"))
    Client(world).post([user("hello")])
    Client(world).ask([user("hello"), assistant("Hi."), user("more")])
    assert world.provider.last.texts == ["hello", stamped("09:07", "more")]


def test_a_client_that_wraps_only_its_newest_message_keeps_its_stamps(world):
    client = Client(world)
    for number in range(4):
        client.history += [
            user(f"q{number}"),
            *client.ask([*client.history, user(f"Notes: n\n\nq{number}\n\nBe brief.")]),
        ]
        world.later(minutes=1)
        if number == 1:
            world.restart()
    assert world.provider.last.texts[:3] == [stamped(f"09:0{7 + n}", f"q{n}") for n in range(3)]
    assert len(world.said()) == 4


def test_examples_and_system_prompts_are_stored_once_for_all_conversations(world):
    for question in ("cat", "dog", "owl"):
        Client(world).ask([system("Translate."), user("sun"), assistant("Sonne"), user(question)])
    assert (world.said("system"), world.said()) == (["Translate."], ["sun", "cat", "dog", "owl"])
    assert chats(world) == ["client/cat", "client/dog", "client/owl"]


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
def test_history_that_the_provider_keeps_is_one_chat(world, field):
    world.configure(timestampPrefix="{elapsed} ")
    world.provider.will(say("a", id="1"), refuse(500, "oops"), say("b", id="2"), say("c", id="3"))
    for previous in (None, "resp_1", "resp_1", "resp_2"):
        world.http(
            "openai-responses/responses",
            {"input": "yes", field: "conv_1" if field == "conversation" else previous},
        )
        world.later(minutes=1)
    assert [r.json["input"] for r in world.provider.requests] == ["+0m yes", "+1m yes", "+1m yes", "+2m yes"]
    assert world.sql("SELECT chat_id, parent_id FROM messages") == [(1, None), *((1, n) for n in range(1, 6))]


def test_where_the_stamp_goes_in_a_message_of_blocks(world):
    client = Client(world.configure(toolStampInterval=False), "claude")
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "text"}
    cases = [
        ([result], [result]),
        ([result, text("and")], [result, text(stamped("09:07", "and"))]),
        ([text("document"), text("why?"), image], [text("document"), text(stamped("09:07", "why?")), image]),
        ([image], [image, text("[2026-03-30 09:07 EDT]")]),
        ("user", stamped("09:07", "user")),
        ("content", stamped("09:07", "content")),
        ("  \n", "  \n"),
        ("", ""),
    ]
    for content, expected in cases:
        client.ask([user(content)])
        assert world.provider.last.messages == [user(expected)]
