"""Conversations that go back and forth between workspaces."""

import io
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from clawmini.history import schema
from clawmini.history.transfer.export import export_lines
from clawmini.history.transfer.reading import read_lines
from clawmini.history.transfer.staging import import_lines
from tests.support.client import Client, stamped
from tests.support.replies import say


def carry(source, target):
    target.cli("import", "-", input=source.cli("export").stdout)


def test_a_chat_that_went_on_under_another_name_comes_home(world, new_world):
    other = new_world().at("2026-03-30 10:00").start()
    world.send("at home")
    other.send("another default")
    carry(world, other)
    other.send("away", chat="default-imported")
    carry(other, world)
    world.at("2026-03-30 11:00").send("back")
    assert world.provider.last.texts == [
        stamped("09:07", "at home"),
        stamped("10:00", "away"),
        stamped("11:00", "back"),
    ]
    assert world.column("SELECT name FROM chats") == ["default", "default-imported"]
    carry(world, third := new_world())
    assert sorted(third.said()) == ["another default", "at home", "away", "back"]


def test_a_chat_that_went_on_in_both_places_is_sent_in_time_order(world, new_world):
    other = new_world().at("2026-03-30 10:00").start()
    world.send("shared")
    carry(world, other)
    other.provider.will(say(calls=[("current_time", {})]))
    other.send("there, first")
    other.at("2026-03-30 12:00").send("there, second")
    world.at("2026-03-30 11:00").send("here, first")
    world.at("2026-03-30 13:00").send("here, second")
    carry(other, world)
    order = ["shared", "there, first", "here, first", "there, second", "here, second", "now"]
    world.at("2026-03-30 14:00").send("now")
    assert [text.partition("] ")[2] for text in world.provider.last.texts] == order
    assert [message["role"] for message in world.provider.last.messages][2:6] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    for count, expected in (("0", order), ("4", order[-4:])):
        listed = world.objects("history", "--chat", "default", "--role", "user", "-n", count)
        assert [message["content"] for message in listed] == expected
    markdown = world.cli("export", "--markdown").stdout
    assert markdown.index("there, first") < markdown.index("here, second")
    world.at("2026-03-30 08:00").send("the clock was set back")
    assert [text.partition("] ")[2] for text in world.provider.last.texts] == [
        *order,
        "the clock was set back",
    ]


def test_an_imported_cut_does_not_hide_the_newest_turns(world, new_world):
    other = new_world().configure(contextTokens=2000).at("2026-03-30 10:00").start()
    world.send("shared")
    carry(world, other)
    assert [notice for words in "abcde" for notice in other.send(f"{words} " * 1800).notices]
    world.at("2026-03-30 11:00").send("newest")
    carry(other, world)
    world.send("now")
    assert world.provider.last.texts[-2:] == [stamped("11:00", "newest"), stamped("11:00", "now")]


def test_an_export_imports_after_a_row_was_deleted_by_hand(world, idle):
    for words in ("before", "a pasted key", "after"):
        world.send(words)
    world.sql("DELETE FROM messages WHERE content IN ('a pasted key', 'reply 2')")
    carry(world, idle)
    assert idle.said() == ["before", "after"]


PLACE = st.integers(0, 2)
STEP = st.one_of(
    st.tuples(st.sampled_from(["send", "gateway", "rename"]), PLACE, st.integers(0, 5)),
    st.tuples(st.sampled_from(["carry", "carry", "carry one"]), PLACE, st.integers(0, 17)),
)


def exported(world, chat_id=None):
    with schema.opened(world.workspace.database) as db:
        return "\n".join(export_lines(db, chat_id)).encode()


def take_in(world, export):
    with schema.opened(world.workspace.database, write=True) as db:
        return import_lines(
            db, world.workspace.database, read_lines(io.BytesIO(export)), None, lambda _: None
        )


def messages_of(world, where="1"):
    return Counter(world.column(f"SELECT content FROM messages WHERE kind = 'message' AND {where}"))


@settings(max_examples=12)
@given(st.lists(STEP, min_size=8, max_size=30))
def test_no_chatting_exporting_and_importing_loses_or_doubles_a_message(new_world, steps):
    with new_world() as a, new_world() as b, new_world() as c, new_world() as fresh:
        worlds = [world.at("2026-03-30 09:00").start() for world in (a, b, c)]
        clients = [Client(a, headers={"x-session-id": "one"}), Client(a)]
        expected = [Counter() for _ in worlds]
        for number, (action, place, choice) in enumerate(steps):
            world, words = worlds[place], f"message {number}"
            for each in worlds:
                each.later(minutes=1)
            own = ["default", *world.column("SELECT name FROM chats WHERE client IS NULL ORDER BY id")]
            chat = own[choice % len(own)]
            if action == "send":
                world.provider.will(say(f"re {words}"))
                assert not world.send(words, chat=chat).error
                assert world.provider.last.texts == sorted(world.provider.last.texts)
                assert len(world.provider.last.texts) == len(
                    world.sql("SELECT 1 FROM history WHERE chat = ? AND role = 'user'", chat)
                )
                expected[place].update([words, f"re {words}"])
            elif action == "gateway":  # a client goes on wherever its whole conversation is known
                client = clients[choice % 2]
                if all(message["content"] in expected[place] for message in client.history):
                    client.world = world
                    world.provider.will(say(f"re {words}"))
                    client.say(words)
                    expected[place].update([words, f"re {words}"])
            elif action == "rename":
                world.sql("UPDATE chats SET name = ? WHERE name = ?", f"renamed-{number}", chat)
            elif ids := world.column("SELECT id FROM chats"):
                one = ids[choice // 3 % len(ids)] if action == "carry one" else None
                take_in(worlds[choice % 3], exported(world, one))
                expected[choice % 3] |= messages_of(world, f"chat_id = {one}" if one else "1")
            assert [messages_of(each) for each in worlds] == expected
        for world in worlds:
            take_in(fresh, exported(world))
            assert take_in(fresh, exported(world)).added == 0
        assert messages_of(fresh) == expected[0] | expected[1] | expected[2]
        # Each conversation is one chat, however it travelled.
        split = "SELECT 1 FROM messages m, messages p WHERE p.id = m.parent_id AND m.chat_id != p.chat_id"
        assert [world.sql(split) for world in (*worlds, fresh)] == [[]] * 4
