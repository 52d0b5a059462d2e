import json

import pytest

from tests.support.client import Client, system, user
from tests.support.provider import Raw
from tests.support.replies import say
from tests.support.world import until

TEXTS = [
    "What’s for lunch at the Café?",
    "C++ or plain c",
    "just c",
    "foo-bar",
    "foo bar",
    "我们明天去北京开会",
    '🦀 AND "x" 100%',
    "Straße Łódź हिन्दी",
]
SEARCHES = {
    "what's": [0], "CAFE lunch": [0], "C++": [1], "c": [1, 2], "foo-bar": [3], "bar foo": [3, 4],
    "北京": [5], "京北": [], "🦀": [6], "AND": [6], '"x': [6], "%": [6], "strasse lodz": [7], "हिन्दी": [7],
    "NEAR(": [], "lun*": [],
}  # fmt: skip


def found(world, *options):
    return [row["content"] for row in world.objects("history", *options) if row["role"] == "user"]


@pytest.mark.parametrize("indexed", [False, True])
def test_search_takes_any_text_as_text_whether_or_not_the_index_has_caught_up(world, indexed):
    for text in TEXTS:
        world.send(text)
    until(
        lambda: (
            world.column("SELECT through_id FROM searchable") == world.column("SELECT max(id) FROM messages")
        )
    )
    world.stop()
    if not indexed:
        world.sql("INSERT INTO search (search) VALUES ('delete-all')")
        world.sql("UPDATE searchable SET through_id = 0")
    for search, expected in SEARCHES.items():
        assert found(world, "--search", search) == [TEXTS[at] for at in expected], search


def test_days_are_the_workspaces_and_commands_read_while_the_daemon_is_down(world):
    for time in ("2026-03-29 23:59", "2026-03-30 00:00", "2026-03-30 23:59", "2026-03-31 00:00"):
        world.at(time).send(time, chat=f"day-{time[8:10]}")
    world.stop()
    assert found(world, "--since", "2026-03-30", "--until", "2026-03-30") == [
        "2026-03-30 00:00",
        "2026-03-30 23:59",
    ]
    assert found(world, "-n", "2", "--chat", "day-30") == ["2026-03-30 23:59"]
    assert [chat["chat"] for chat in world.objects("chats")] == ["day-31", "day-30", "day-29"]
    days = world.objects("stats", "--by", "day", "--since", "2026-01-01")
    assert [(day["name"], day["requests"], day["cached_share"]) for day in days] == [
        ("2026-03-31", 1, 0.4),
        ("2026-03-30", 2, 0.4),
        ("2026-03-29", 1, 0.4),
    ]
    assert 'no chat named "day30" (did you mean "day-30"?)' in world.fails("history", "--chat", "day30")
    assert "cannot read 'soon'" in world.fails("history", "--since", "soon")
    assert world.presence is None


def test_follow_prints_what_arrives(world):
    world.send("old")
    with world.spawn("history", "-f", "--json", "-n", "1") as process:
        assert json.loads(process.stdout.readline())["content"] == "reply 1"
        world.send("new")
        assert json.loads(process.stdout.readline())["content"] == "new"
        process.terminate()


def test_stats_say_what_broke_the_cache(world):
    client = Client(world)
    client.history = [system("One.")]
    for words in ("a", "b", "c"):
        client.say(words)
    changes = {
        "the system prompt changed": lambda: client.history.__setitem__(0, system("Two.")),
        "the tools changed": lambda: client.fields.update(tools=[{"type": "function"}]),
        "the style changed": lambda: world.configure(timestampPrefix="weekday"),
        "the model changed": lambda: client.fields.update(model="n"),
        "an earlier message changed": lambda: client.history.__setitem__(3, user("b, edited")),
        "the context was cut": lambda: client.history.__delitem__(slice(1, 3)),
    }
    for change in changes.values():
        change()
        client.say("changed")
        client.say("only added")
    breaks = world.objects("stats", "--by", "break", "--since", "2026-01-01")
    assert [row["reason"] for row in reversed(breaks)] == list(changes)
    assert "40%" in world.cli("stats", "--since", "2026-01-01").stdout


def test_sql_only_reads(world, tmp_path):
    world.send("hi")
    assert world.cli("sql", "select role, content, x'ff' b from history").stdout == (
        "role       content  b\nuser       hi       ff\nassistant  reply 1  ff\n"
    )
    assert world.objects("sql", "select 1 a, 2 a") == [{"a": 1, "a:1": 2}]
    for query in (
        "delete from calls",
        f"attach '{tmp_path}/x' as x",
        f"vacuum into '{tmp_path}/x'",
        "pragma user_version = 9",
    ):
        assert world.fails("sql", query) == "error: `sql` only reads"
    assert "syntax error" in world.fails("sql", "selec 1")
    assert not (tmp_path / "x").exists()


def test_stored_control_characters_cannot_drive_the_terminal(world):
    nasty = "a\x1b]0;title\x07\x9b2J\rb\u202e"
    world.provider.will(say(nasty), Raw(404, json.dumps({"error": nasty}).encode()))
    world.send(nasty)
    shown = [world.fails("send", "x")]
    for command in (
        ["history"],
        ["chats"],
        ["preview"],
        ["export"],
        ["export", "--markdown"],
        ["sql", "select * from history"],
    ):
        shown.append(world.cli(*command).stdout)
    assert not set("\x1b\x07\x9b\r\u202e") & set("".join(shown))
    assert world.objects("history")[0]["content"] == nasty
