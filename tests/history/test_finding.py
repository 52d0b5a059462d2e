import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clawmini.history import browse, schema, search
from clawmini.history.query import Query
from tests.support.client import Client, assistant, user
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
    "NEAR(": [], "lun*": [0], "lun": [0], "lu": [], "lu*": [0], "unch": [], '"lun"': [], "stras": [7],
    '"foo bar"': [3, 4], '"bar foo"': [], "“for lunch” caf": [0], '"c++ or"': [1], '""': [], "*": [],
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
    for words, expected in SEARCHES.items():
        assert found(world, "--search", words) == [TEXTS[at] for at in reversed(expected)], words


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
    assert world.pidfile is None


def test_follow_prints_what_arrives(world):
    world.send("old")
    with world.spawn("history", "-f", "--json", "-n", "1") as process:
        assert json.loads(process.stdout.readline())["content"] == "reply 1"
        world.send("new")
        assert json.loads(process.stdout.readline())["content"] == "new"
        process.terminate()


def test_hits_come_by_their_time_whatever_order_they_were_stored_in(idle, monkeypatch):
    monkeypatch.setattr(search, "BLOCK", 16)
    chance, stored = random.Random(1), []
    vocabulary = ["alpha", "alphabet", "beta", "gamma", *(f"many{number}" for number in range(100))]
    with schema.opened(idle.workspace.database, write=True) as db:
        db.execute("INSERT INTO chats (name) VALUES ('one'), ('two')")
        for _ in range(40):  # imports, each from some day
            day, chat = chance.randint(10, 28), chance.randint(1, 2)
            for _ in range(chance.randint(1, 40)):
                at = f"2026-01-{day}T00:{chance.randint(10, 59)}:00.000Z"
                words = [*chance.sample(vocabulary[:4], 2), chance.choice(vocabulary)]
                stored.append((at, len(stored) + 1, chat, words))
                db.execute(
                    "INSERT INTO messages (uid, chat_id, kind, role, created_at, stored_at, content) "
                    "VALUES ('', ?, 'message', 'user', ?, '2027', ?)",
                    (chat, at, " ".join(words)),
                )
        search.index_next(db, len(stored) - 30)
        for text in ("alpha", "alphab gam", "many", "many7 beta", "nothing"):
            for chat, since in ((None, None), (2, None), (None, "2026-01-20")):
                expected = [
                    row_id
                    for at, row_id, its_chat, words in sorted(stored, reverse=True)
                    if all(any(word.startswith(term) for word in words) for term in text.split())
                    and chat in (None, its_chat)
                    and at >= (since or "")
                ]
                hits = browse.found(db, browse.Filter(chat, since), Query(text))
                assert [hit["id"] for hit in hits] == expected, (text, chat, since)


def test_a_hit_is_shown_as_an_excerpt_around_the_match(world):
    text = "lunch " + "filler " * 500 + "then lunch at the Café Łódź " + "padding " * 500
    world.send(text)
    shown = world.cli("history", "--search", "cafe lunch").stdout
    assert "then lunch at the Café Łódź" in shown
    assert len(shown) < 300
    (hit,) = world.objects("history", "--search", "lodz")
    assert (hit["content"], hit["excerpt"][0], hit["excerpt"][-1]) == (text, "…", "…")


@given(st.text(), st.sampled_from(["Café", "Cafe\u0301", "CAFÉS", "ｃａｆｅ"]), st.text(), st.text())
def test_a_match_is_placed_in_the_text_as_it_was_written(before, word, after, anything):
    text = f"{before} {word} {after}"
    assert (len(before) + 1, len(before) + 1 + len(word)) in Query("cafe").spans(text)
    assert len(Query(anything).excerpt(text, 40)) <= 42


def test_a_chat_is_read_along_its_current_branch(world, api):
    client = Client(world, api)
    for words in ("one", "two", "three"):
        client.say(words)
    first_try = list(client.history)
    del client.history[2:]
    client.say("two, edited")
    del client.history[-1]
    client.say()

    def shown(*options):
        return [row["content"] for row in world.objects("history", *options)]

    (name,) = world.column("SELECT name FROM chats")
    assert shown() == shown("--chat", name) == ["one", "reply 1", "two, edited", "reply 5"]
    assert "three" not in world.cli("export", "--markdown").stdout
    assert {"two", "three", "reply 3", "reply 4"} < set(shown("--all"))
    assert "(later replaced)" in world.cli("history", "--search", "three").stdout
    assert "(later replaced)" not in world.cli("history", "--search", "one").stdout
    client.history = first_try
    client.say("four")
    assert shown("--role", "user") == ["one", "two", "three", "four"]


@pytest.mark.parametrize(("agent", "is_edit"), [("opencode/1", True), ("script", False)])
def test_an_edited_first_message_is_a_branch_unless_a_script_may_be_asking_anew(world, api, agent, is_edit):
    client = Client(world, api, {"User-Agent": agent, "X-Session-Id": "s"})
    client.say("one")
    client.say("two")
    first_try, client.history = client.history, []
    client.say("one, edited at some length")
    assert found(world) == ["one", "two"] * (not is_edit) + ["one, edited at some length"]
    client.history = first_try
    client.say("three")
    assert found(world) == ["one", "two", *["one, edited at some length"] * (not is_edit), "three"]


def test_what_a_client_leaves_out_or_sums_up_stays_on_the_branch(world):
    client = Client(world, headers={"User-Agent": "opencode/1", "X-Session-Id": "s"})
    client.say("one")
    client.history = [user("one")]
    client.say("two, without the reply")
    client.history = [assistant("A summary.")]
    client.say("three")
    shown = [row["content"] for row in world.objects("history")]
    assert shown == world.column("SELECT content FROM history ORDER BY id")


def test_chats_are_filtered_by_client_and_project(world):
    for client, folder in (
        ("opencode", "/src/shop"),
        ("opencode", "/src/shop/api"),
        ("script", "/src/shop2"),
    ):
        world.later(days=1)
        Client(world, headers={"User-Agent": client}).say(f"in {folder}")
        world.sql("UPDATE chats SET project = ? WHERE id = (SELECT max(id) FROM chats)", folder)
    world.send("own")
    for options, expected in {
        "--client OpenCode": ["in /src/shop", "in /src/shop/api"],
        "--client clawmini": ["own"],
        "--project shop": ["in /src/shop", "in /src/shop/api"],
        "--project /src/shop/api/": ["in /src/shop/api"],
        "--project /src --client script": ["in /src/shop2"],
    }.items():
        assert found(world, *options.split()) == expected
        assert found(world, *options.split(), "--search", "src") == [
            one for one in expected[::-1] if one != "own"
        ]
        assert len(world.objects("chats", *options.split())) == len(expected)
        assert len(world.objects("stats", "--by", "chat", "--since", "2026-01-01", *options.split())) == len(
            expected
        )
    assert [chat["project"] for chat in world.objects("chats", "--since", "2026-04-02")] == [
        None,
        "/src/shop2",
    ]
    assert "there are: clawmini, opencode, script" in world.fails("history", "--client", "codex")
    assert 'did you mean "shop"' in world.fails("chats", "--project", "shopp")
    assert "does not go with" in world.fails("chats", "delete", "--before", "1s", "--client", "script", "-y")


def test_a_renamed_chat_goes_on_with_its_reminders(world):
    world.send("hi", chat="old")
    world.send("hi", chat="taken")
    world.http("-/remind", {"when": "1h", "text": "tea", "chat": "old"})
    (client := Client(world)).say("theirs")
    world.cli("chats", "rename", "old", "new")
    world.cli("chats", "rename", "client/theirs", "notes")
    client.say("more")
    world.send("again", chat="new")
    assert len(world.provider.last.texts) == 2
    assert [chat["chat"] for chat in world.objects("chats")] == ["client/notes", "taken", "new"]
    assert world.column("SELECT chat FROM reminders") == ["new"]
    assert "already" in world.fails("chats", "rename", "new", "taken")
    assert "letters" in world.fails("chats", "rename", "new", "client/x")
    assert "side requests" in world.fails("chats", "rename", "client/notes", "side-requests")
    assert "new one" in world.fails("chats", "rename", "new")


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
