import json
from itertools import pairwise

import pytest

from tests.support.client import Client, assistant, extends, stamped, system, text, user
from tests.support.provider import Pause, Raw, refuse
from tests.support.replies import event, say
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


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "words", [None, "**Looking** at it, now", "Looking at it now.\n\nSources: a", "Looking"]
)
def test_a_first_reply_that_comes_back_changed_costs_no_stamp(world, words, restart):
    client = Client(world)
    world.provider.will(say("Looking at it now.", calls=[] if words else [("read", {})]))
    talk(client, "hi")
    client.history[-1]["content"] = words
    if restart:
        world.restart()
    assert client.say("more" if words else client.tool_result("x"))[0] == stamped("09:07", "hi")
    assert (len(chats(world)), len(world.said("assistant"))) == (1, 2)


def test_a_prompt_that_is_polled_through_an_outage_is_never_older_than_the_retry_window(world):
    world.provider.usual = lambda request: refuse(503, "down")
    for _ in range(37):
        Client(world).post([user("status?")])
        world.later(minutes=5)
    assert [request.texts[0] for request in world.provider.requests[-3:]] == [
        stamped(clock, "status?") for clock in ("11:57", "11:57", "12:07")
    ]


def test_a_client_that_hung_up_after_part_of_a_reply_is_asking_anew(world):
    client = Client(world, stream=True)
    world.provider.will(Pause(say("one ", "two"), after="one"))
    connection = world.open(client.path, client.body([user("count")]))
    with connection.getresponse() as response:
        while b"one" not in response.readline():
            pass
    connection.close()
    until(lambda: world.outcomes() == ["cancelled"])
    world.later(minutes=2)
    client.post([user("count")])
    assert world.provider.last.texts == [stamped("09:09", "count")]


def test_a_question_that_was_wrapped_within_a_line_keeps_its_time(world, api):
    client = Client(world, api)
    reply = client.ask([user("Context: the manual\nQuestion: Why?\nAnswer:")])
    world.later(minutes=1)
    client.history = [user("Why?"), *reply]
    assert client.say("And?") == [stamped("09:07", "Why?"), stamped("09:08", "And?")]


@pytest.mark.parametrize("restart", [False, True])
def test_a_window_of_stock_phrases_gives_the_right_time_or_none_and_stores_nothing_twice(world, restart):
    world.provider.usual = lambda request: say("Done.")
    history, times = [], []
    for minute, words in enumerate(["start", "yes", "yes", "yes", "yes", "undo", "yes", "other", "yes"], 7):
        if words == "undo":
            del history[-2:], times[-1]
        else:
            history.append(user(words))
            times.append(f"09:{minute:02}")
            history += Client(world).ask(history[-7:])
            seen = world.provider.last.texts
            assert all(said[12:17] == at or said[0] != "[" for said, at in zip(seen, times[-4:], strict=True))
        world.later(minutes=1)
        if restart:
            world.restart()
    assert seen[-2:] == [stamped("09:14", "other"), stamped("09:15", "yes")]
    assert (len(world.said()), len(chats(world))) == (8, 1)


@pytest.mark.parametrize("prompts", [1, 3])
def test_a_hundred_conversations_that_open_alike_each_keep_their_own_time(world, prompts):
    world.configure(timestampPrefix="{at:%s} ").provider.usual = lambda request: say("Hello!")
    clients, openings = [Client(world) for _ in range(100)], []
    for number, client in enumerate(clients):
        client.history = [system(f"Prompt {number % prompts}")]
        openings += client.say("hi")
        world.later(seconds=3)
    assert [client.say(f"question {n}")[0] for n, client in enumerate(clients)] == openings
    assert len(chats(world)) == 100


def test_twins_that_are_both_in_use_get_no_time_rather_than_each_others(world):
    world.provider.usual = lambda request: say("Hello!")
    first, second = Client(world), Client(world)
    talk(first, "hi")
    talk(second, "hi")
    assert first.say("more") == ["hi", stamped("09:09", "more")]


def test_a_call_id_outweighs_text_and_recency(world, api):
    clients = [Client(world, api) for _ in range(40)]
    world.provider.usual = lambda request: say("Looking.", calls=[("read", {})])
    for client in clients:
        talk(client, "hi")
    first = clients[0]
    if api == "openai-chat":
        first.history[-1]["content"] = None
    else:
        del (first.history if api == "openai-responses" else first.history[-1]["content"])[-2]
    assert first.say(first.tool_result("x")) == [stamped("09:07", "hi")]


@pytest.mark.parametrize("headers", [{}, {"x-session-id": "s"}])
@pytest.mark.parametrize("before", [[], ["earlier"]])
def test_failed_messages_that_are_merged_into_the_next_each_keep_their_time(world, headers, before):
    client = Client(world, "claude", headers)
    for words in before:
        client.say(words)
    blocks = [text("first try"), text("first try"), text("third try")]
    for count in (1, 2):
        world.provider.will(refuse(400, "no"))
        client.post([*client.history, user(blocks[:count])])
        world.later(minutes=1)
    client.say(blocks)
    world.restart()
    merged = "|".join(stamped(f"09:0{7 + n}", block["text"]) for n, block in enumerate(blocks))
    assert client.say("next")[-2] == merged
    assert (world.said(), len(chats(world))) == ([*before, "first try", "first try", "third try", "next"], 1)


@pytest.mark.parametrize("stream", [False, True])
def test_each_of_several_choices_is_stored_and_can_be_gone_on_from(world, stream):
    field = "delta" if stream else "message"
    choices = [
        {"index": n, field: assistant(words), "finish_reason": "stop"} for n, words in enumerate("ABC")
    ]
    events = [*(event({"choices": [choice]}) for choice in choices), b"data: [DONE]\n\n"]
    world.provider.will(Raw(200, events if stream else json.dumps({"choices": choices}).encode()))
    Client(world, n=3, stream=stream).post([user("pick")])
    assert world.said("assistant") == ["A", "B", "C"]
    for words in "CBA":
        world.later(minutes=1)
        Client(world).ask([user("pick"), assistant(words), user("why?")])
        assert world.provider.last.texts[0] == stamped("09:07", "pick")
    assert (len(chats(world)), len(world.said("assistant"))) == (1, 6)


def test_two_calls_that_differ_only_in_their_tool_are_each_stored_as_they_are(world):
    def call(name):
        function = {"name": name, "arguments": "{}"}
        return assistant(None) | {"tool_calls": [{"id": "call_0", "function": function}]}

    result = {"role": "tool", "tool_call_id": "call_0", "content": "x"}
    Client(world).ask([user("go"), call("read"), result, call("write"), result])
    names = world.column(
        "SELECT json_extract(tool_calls, '$[0].name') FROM messages WHERE tool_calls NOTNULL"
    )
    assert names == ["read", "write"]


def test_a_scripts_session_header_does_not_make_it_a_known_client(world):
    client = Client(world, headers={"X-Session-Id": "s"})
    assert client.say("<path>/usr/bin</path> is missing") == [
        stamped("09:07", "<path>/usr/bin</path> is missing")
    ]
    assert world.sql("SELECT client, role FROM history LIMIT 1") == [("client", "user")]
