"""A long history that a client brings along is stored while the provider thinks."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clawmini.core import storing
from clawmini.core.backlog import Backlog
from clawmini.gateway import Gateway
from tests.core.test_replay import IMAGE, assert_shown_as_sent
from tests.support.client import ALL_APIS, Client, assistant, stamped, system, text, user
from tests.support.provider import Pause, Raw
from tests.support.replies import say
from tests.support.world import until

HISTORY = [(user, assistant)[number % 2](f"old{number}") for number in range(300)]
ALL = [*(message["content"] for message in HISTORY), "new"]


def stored(world):
    return world.column("SELECT content FROM history WHERE content != 'ok' ORDER BY id")


@pytest.fixture
def held_up(world, provider, monkeypatch):
    """A request that has reached the provider, and whose backlog has not been begun."""
    pause, store_in_steps = provider.will(Pause(say("ok"))), Gateway._store_in_steps

    async def later(*arguments):
        await asyncio.to_thread(pause.resume.wait, 60)
        await store_in_steps(*arguments)

    monkeypatch.setattr(Gateway, "_store_in_steps", later)
    client = Client(world, stream=True)
    with closing(world.open(client.path, client.body([*HISTORY, user("new")]))) as connection:
        assert pause.reached.wait(20)
        yield pause, connection


def finish(pause, connection):
    pause.resume.set()
    assert b"[DONE]" in connection.getresponse().read()


def test_the_new_message_is_stored_before_it_is_sent_and_all_before_the_reply_ends(world, held_up):
    assert stored(world) == ["old0", "new"]
    finish(*held_up)
    assert stored(world) == ALL
    assert world.column("SELECT id - parent_id FROM messages WHERE parent_id") == [1] * 301
    assert_shown_as_sent(world)


def test_it_is_found_though_the_search_index_had_gone_past_it(world, held_up):
    until(lambda: world.column("SELECT through_id FROM searchable") == [301])
    finish(*held_up)
    assert [found["content"] for found in world.objects("history", "--search", "old298")] == ["old298"]


def test_it_is_stored_though_the_client_hangs_up(world, held_up):
    pause, connection = held_up
    connection.close()
    assert pause.hung_up.wait(20)
    pause.resume.set()
    until(lambda: world.outcomes() == ["cancelled"])
    assert stored(world) == ALL


@pytest.mark.parametrize("part", [slice(None), slice(2, None), slice(-6, None), slice(100, 150)])
def test_another_request_with_some_of_that_history_does_not_store_it_again(world, provider, held_up, part):
    provider.will(say("ok"))
    Client(world).ask([*HISTORY[part], user("other")])
    finish(*held_up)
    assert stored(world) == [*ALL, "other"]
    assert_shown_as_sent(world)


def test_an_unrelated_request_does_not_wait_for_it(world, provider, held_up):
    provider.will(say("ok"))
    Client(world).ask([user("old8")])
    assert stored(world) == ["old0", "new", "old8"]
    finish(*held_up)


def test_what_the_model_saw_says_how_much_is_not_stored_yet(world, new_world, held_up):
    other = new_world().start()
    other.cli("import", "-", input=world.cli("export").stdout)
    seen = [json.loads(place.http("-/seen?call=1").body) for place in (world, other)]
    finish(*held_up)
    assert [(len(one["messages"]), one["missing"]) for one in seen] == [(2, 299)] * 2
    assert json.loads(world.http("-/seen?call=1").body)["missing"] == 0


def fail_to_store_all(client, monkeypatch):
    def add(backlog, index, add=Backlog._add):
        if index > 100:
            raise sqlite3.OperationalError("database or disk is full")
        return add(backlog, index)

    client.world.provider.usual = lambda request: say("ok")
    with monkeypatch.context() as patch:
        patch.setattr(Backlog, "_add", add)
        assert client.post([*HISTORY, user("new")]).status == 503


def test_a_message_that_is_merged_with_the_next_after_a_kill_keeps_its_time(world, provider, monkeypatch):
    client = Client(world, "claude", {"User-Agent": "claude-cli/2.1.0", "X-Claude-Code-Session-Id": "s"})
    fail_to_store_all(client, monkeypatch)
    world.restart()
    world.later(minutes=1)
    client.ask([*HISTORY, user([text("new"), text("next")])])
    assert provider.last.texts[-1] == f"{stamped('09:07', 'new')}|{stamped('09:08', 'next')}"
    assert stored(world) == [*ALL, "next"]


def test_another_history_does_not_fill_the_gap_of_a_killed_call(world, monkeypatch):
    fail_to_store_all(Client(world), monkeypatch)
    world.restart()
    Client(world).ask([*HISTORY[:200], user("changed"), *HISTORY[201:], user("new")])
    assert json.loads(world.http("-/seen?call=1").body)["missing"] >= 199


@pytest.mark.parametrize("api", ALL_APIS)
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("more", [[], [user("next")], [assistant("half"), user("next")]])
def test_the_next_request_brings_what_a_full_disk_kept_out(world, provider, monkeypatch, api, restarts, more):
    fail_to_store_all(client := Client(world, api), monkeypatch)
    if restarts:
        world.restart()
    world.later(minutes=1)
    if api == "claude":
        provider.will(Raw(200, b"{}"))
        world.http(f"{client.path}/count_tokens", client.body([*HISTORY, user("new")]))
    client.ask([*HISTORY, user("new"), *more])
    assert provider.last.texts[150] == stamped("09:07", "new")
    assert stored(world) == ALL + [message["content"] for message in more]
    assert world.column("SELECT count(*) FROM chats") == [1]
    assert json.loads(world.http("-/seen?call=1").body)["missing"] == 0


def test_a_chat_that_is_deleted_meanwhile_stays_deleted(world, held_up):
    world.cli("chats", "delete", world.column("SELECT name FROM chats")[0], "--yes")
    finish(*held_up)
    assert world.column("SELECT count(*) FROM messages") == [0]


def test_a_retry_after_a_kill_brings_what_was_not_stored(idle, provider):
    history = [(user, assistant)[number % 2](f"old{number}") for number in range(30_000)]
    provider.will(pause := Pause(say("ok")), say("ok"))
    idle.cli("up")
    client = Client(idle)
    with closing(idle.open(client.path, client.body([*history, user("new")]))):
        assert pause.reached.wait(60)
        idle.kill()
    idle.cli("up")
    client.ask([*history, user("new")])
    assert stored(idle) == [*(message["content"] for message in history), "new"]
    assert provider.last.body == provider.requests[0].body


def test_the_conversation_goes_on_with_its_stamp(world, api):
    client = Client(world, api)
    client.history += HISTORY
    client.say("new")
    for restart in (False, True):
        world.later(minutes=1)
        if restart:
            world.restart()
        assert client.say("more")[149:151] == ["old298", stamped("09:07", "new")]
    assert world.column("SELECT count(*) FROM messages") == [306]


@pytest.mark.parametrize(("before", "after"), [(0, 2500), (1200, 1300), (2500, 0), (1000, 996), (0, 1998)])
@pytest.mark.parametrize("restarts", [False, True])
def test_known_turns_keep_their_stamps_anywhere_in_a_long_history(world, before, after, restarts):
    unseen = [(user, assistant)[number % 2](f"old{number}") for number in range(before + after)]
    client, questions = Client(world), [f"{word} " * 30 for word in ("first", "second")]
    client.history += unseen[:before]
    for question in questions:
        client.say(question)
    world.later(minutes=1)
    if restarts:
        world.restart()
    client.history += unseen[before:]
    assert [one for one in client.say("new") if one.startswith("[")] == [
        *(stamped("09:07", question) for question in questions),
        stamped("09:08", "new"),
    ]
    assert world.column("SELECT count(*) FROM messages") == [before + after + 6]


SHAPES = {
    "question": [user("Why?")],
    "image": [user([IMAGE, text("This.")])],
    "reply": [assistant("So.")],
    "signed": [assistant([{"type": "thinking", "thinking": "Hm.", "signature": "s" * 20}, text("So.")])],
    "note": [system("A note.")],
    "context": [user("<system-reminder>Plan.</system-reminder>")],
    "tool": [
        assistant([{"type": "tool_use", "id": "toolu_a1b2c3d4e5", "name": "read", "input": {}}]),
        user([{"type": "tool_result", "tool_use_id": "toolu_a1b2c3d4e5", "content": "Read."}]),
    ],
    "tool and text": [user([{"type": "tool_result", "tool_use_id": "t", "content": "Read."}, text("And?")])],
}


def test_putting_it_off_changes_no_byte_and_no_row(new_world, provider, monkeypatch, scale):
    def play(history, most_at_once):
        monkeypatch.setattr(storing, "_MOST_AT_ONCE", most_at_once)
        provider.requests.clear()
        provider.will(say("One.", id="1"), say("Two.", id="2"))
        with new_world().at("2026-03-30 09:07").start() as world:
            client = Client(world, "claude")
            client.history += history
            client.say("new")
            client.say("more")
            rows = [row[:1] + row[2:] for row in world.sql("SELECT * FROM messages")]  # less the uid
            return rows, world.sql("SELECT layout, versions FROM calls"), [r.body for r in provider.requests]

    @settings(max_examples=scale(15, 300))
    @given(st.lists(st.sampled_from(list(SHAPES)), min_size=3, max_size=15))
    def check(shapes):
        history = [message for shape in shapes for message in SHAPES[shape]]
        assert play(history, 0) == play(history, 1000)

    check()
