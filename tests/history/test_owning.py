import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.client import Client, stamped, system
from tests.support.provider import refuse
from tests.support.replies import say
from tests.support.world import APIS, CLAWMINI, until

TYPESCRIPT = [
    {"id": "1", "role": "user", "content": "The café site is down.", "timestamp": "2026-01-29T03:30:00.000Z"},
    {
        "id": "2",
        "role": "command",
        "content": "",
        "command": "agent",
        "timestamp": "2026-01-29T03:30:04.000Z",
    },
    {"id": "3", "role": "agent", "content": "It is back.", "timestamp": "2026-01-29T03:30:05.000Z"},
    {
        "id": "4",
        "role": "system",
        "event": "cron",
        "displayRole": "user",
        "content": "Due?",
        "timestamp": "2026-03-29T13:00:00Z",
    },
    {
        "id": "5",
        "role": "system",
        "displayRole": "agent",
        "content": "Afresh.",
        "timestamp": "2026-03-29T13:05:00Z",
    },
    {"id": "6", "role": "tool", "content": "a tool ran", "timestamp": "2026-03-29T13:06:00Z"},
    {"id": "7", "role": "user", "content": "No time on this one."},
]


def write_lines(path, rows, newline="\n", encoding="utf-8"):
    lines = (row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows)
    path.write_bytes(newline.join(lines).encode(encoding))
    return path


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_a_typescript_chat_is_imported_once_and_goes_on(world, tmp_path, newline, encoding):
    path = write_lines(tmp_path / "chat.jsonl", TYPESCRIPT, newline, encoding)
    assert world.cli("import", path).stdout == "Imported 7 message(s)\n"
    assert world.cli("import", path).stdout == "Imported 0 message(s); 7 were there already\n"
    world.send("Now?")
    assert [message["content"] for message in world.provider.last.messages] == [
        "[2026-01-28 22:30 EST] The café site is down.",
        "It is back.",
        stamped("09:00", "Due?", "2026-03-29"),
        "No time on this one.",
        stamped("09:07", "Now?"),
    ]
    assert [row["id"] for row in world.objects("history", "--search", "cafe")] == [1]


def test_an_import_never_mixes_with_another_conversation_and_can_be_topped_up(world, tmp_path):
    world.send("today")
    assert (
        '"default-imported"' in world.cli("import", write_lines(tmp_path / "a.jsonl", TYPESCRIPT[:3])).stderr
    )
    assert world.cli("import", write_lines(tmp_path / "a.jsonl", TYPESCRIPT)).stderr == ""
    assert world.sql("SELECT chat, count(*) FROM history GROUP BY chat") == [
        ("default", 2),
        ("default-imported", 7),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"role": "user", "content": 5}, "content"),
        ({"role": "user", "content": "x", "timestamp": "2026-01-02 10:00"}, "timestamp"),
        ({"role": "user", "content": "x", "Timestamp": "2026-01-02T10:00:00Z"}, "timestamp"),
    ],
)
def test_a_bad_line_is_named_and_changes_nothing(idle, tmp_path, line, cause):
    error = idle.fails("import", write_lines(tmp_path / "chat.jsonl", [TYPESCRIPT[0], "", line]))
    assert error.startswith("error: line 3: ")
    assert cause in error
    assert idle.sql("SELECT name FROM chats UNION SELECT content FROM messages") == []


def test_a_torn_line_of_a_typescript_chat_is_named_and_the_rest_is_imported(idle, tmp_path):
    rows = ['{"role": "user", "content": "cut sho', TYPESCRIPT[0], "[1]", {"role": "robot"}, TYPESCRIPT[2]]
    done = idle.cli("import", write_lines(tmp_path / "chat.jsonl", rows))
    assert done.stdout == "Imported 2 message(s); 1 unknown record(s) were skipped\n"
    assert done.stderr.endswith("chat.jsonl: skipped 2 line(s) of broken JSON: 1, 3\n")


def test_typescript_subagents_commands_and_old_replies_are_what_they_were(world, tmp_path):
    def row(role, content, **more):
        return {"id": content, "role": role, "content": content, "timestamp": "2026-03-20T13:00:00Z"} | more

    rows = [
        row("user", "Forget this."),
        row("log", "Forgotten.", command="agent", exitCode=0),
        row("user", "/new Start over."),
        row("log", "Starting a new session...", source="router"),
        row("log", "It crashed.", command="agent", exitCode=1),
        row("log", "An old reply.", command="agent", exitCode=0),
        row("user", "A subagent's task.", subagentId="s1"),
        row("agent", "Its answer.", subagentId="s1"),
        row("user", "/stop"),
        row("log", "A newer log.", timestamp="2026-03-29T13:00:00Z"),
    ]
    world.cli("import", write_lines(tmp_path / "chat.jsonl", rows))
    world.send("Now?")
    assert [message["content"] for message in world.provider.last.messages] == [
        stamped("09:00", "Start over.", "2026-03-20"),
        "An old reply.",
        stamped("09:07", "Now?"),
    ]
    assert world.said() == ["Forget this.", "Start over.", "Now?"]
    assert world.sql("SELECT role, content FROM history WHERE chat = 'default.s1'") == [
        ("system", "A subagent's task."),
        ("assistant", "Its answer."),
    ]


@pytest.mark.parametrize("gitignore", [None, "*.tmp\n"])
def test_a_command_in_a_typescript_project_hides_only_its_own_files_from_git(tmp_path, gitignore):
    theirs = [".clawmini/chats/default/chat.jsonl", ".clawmini/commands/tidy.md"]
    for path in map(tmp_path.joinpath, theirs):
        path.parent.mkdir(parents=True)
        path.touch()
    if gitignore:
        (tmp_path / ".clawmini/.gitignore").write_text(gitignore)
    for command in (["git", "init"], [*CLAWMINI, "history"], ["git", "ls-files", "-o", "--exclude-standard"]):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [".clawmini/.gitignore", *theirs]


def test_an_export_that_was_cut_short_is_refused(world, idle):
    world.send("hi")
    lines = world.cli("export").stdout.splitlines(keepends=True)
    assert "the file is empty" in idle.fails("import", "-")
    for count in range(1, len(lines)):
        for next_export in ([], lines):
            error = idle.fails("import", "-", input="".join(lines[:count] + next_export))
            assert f"line {count + 1}: the export is cut short" in error
    assert "may be cut short" in idle.fails("import", "-", input="".join(lines[:-2] + lines[-1:]))
    assert "line 3: it is not valid JSON" in idle.fails(
        "import", "-", input="".join(lines[:2]) + lines[2][:20]
    )
    assert idle.said() == []


def test_an_import_is_hidden_until_it_is_whole_and_undone_after_a_kill(world, tmp_path):
    rows = [{"id": f"m{n}", "role": "user", "content": f"imported {n}"} for n in range(40_000)]
    path = write_lines(tmp_path / "chat.jsonl", rows)
    with world.spawn("import", path, "--chat", "old") as process:
        until(lambda: world.sql("SELECT 1 FROM messages LIMIT 1"))
        process.kill()
    assert world.send("meanwhile") == "reply 1"
    assert (world.said(), world.objects("history", "--search", "imported")) == (["meanwhile"], [])
    assert [chat["chat"] for chat in world.objects("chats")] == ["default"]
    world.restart()
    assert world.sql(
        "SELECT (SELECT count(*) FROM messages WHERE kind != 'tools'), (SELECT count(*) FROM chats)"
    ) == [(2, 1)]
    world.cli("import", path, "--chat", "old")
    assert len(world.objects("history", "--search", "imported 39999")) == 1


STEP = st.tuples(
    st.sampled_from(["a", "b", "gateway", "fork"]),
    st.sampled_from(["say", "tool", "refuse"]),
    st.text(max_size=20),
)


@settings(max_examples=8)
@given(st.sampled_from(APIS), st.lists(STEP, min_size=3, max_size=10))
def test_export_then_import_gives_the_same_rows_and_the_same_requests(new_world, api, steps):
    options = {"model": f"{api}/m", "systemPrompt": "Be brief.", "timestampPrefix": "[{time} {elapsed}] "}
    with (
        new_world().configure(**options).at("2026-03-30 09:07").start() as old,
        new_world().configure(**options) as new,
    ):
        client = Client(old, api)
        old.send("first", chat="a")
        for where, what, text in steps:
            old.later(minutes=7)
            if where in ("a", "b"):
                answers = {"say": [say(text, signature="s")], "tool": [say(calls=[("current_time", {})])]}
                old.provider.will(*answers.get(what, [refuse(400, "no")]))
                old.send(f"{text}.", chat=where)
            else:
                client.headers = {"x-session-id": where}
                client.say(text)
        exported = old.cli("export").stdout
        new.cli("import", "-", input=exported)
        assert new.cli("import", "-", input=exported).stdout.startswith("Imported 0 ")
        for table in ("chats", "messages", "calls", "marks"):
            assert new.sql(f"SELECT * FROM {table}") == old.sql(f"SELECT * FROM {table}")
        assert (
            new.cli("preview", "--chat", "a", "--json").stdout
            == old.cli("preview", "--chat", "a", "--json").stdout
        )


def forked(world):
    client = Client(world, headers={"x-session-id": "original"})
    client.history = [system("Be brief.")]
    client.say("shared words")
    fork = Client(world, headers={"x-session-id": "fork"})
    fork.history = list(client.history)
    client.say("xylophonist " * 2000)
    world.later(minutes=1)
    fork.say("in the fork")
    world.later(minutes=1)
    return fork


def test_one_chats_export_takes_along_what_it_shares_and_goes_on_elsewhere(world, new_world):
    fork, other = forked(world), new_world().at("2026-03-31 10:00").start()
    other.send("here first")
    other.cli("import", "-", input=world.cli("export", "--chat", "client/in-the-fork").stdout)
    fork.world = other
    assert fork.say("moved")[:2] == [stamped("09:07", "shared words"), stamped("09:08", "in the fork")]
    assert other.said() == ["here first", "shared words", "in the fork", "moved"]


def test_a_backup_is_whole_and_private_and_overwrites_nothing(world, tmp_path):
    world.send("hi")
    world.cli("backup", target := tmp_path / "copy.db")
    with closing(sqlite3.connect(target)) as copy:
        assert copy.execute("SELECT content FROM history").fetchall() == [("hi",), ("reply 1",)]
    assert os.stat(target).st_mode & 0o077 == 0
    assert "exists already" in world.fails("backup", target)


def test_markdown_keeps_each_message_within_its_own_block(world):
    world.send("```\n# not a heading <img src=x>")
    assert world.cli("export", "--markdown").stdout == (
        "# default\n\n**user**, 2026-03-30 09:07\n\n````text\n```\n# not a heading <img src=x>\n````\n\n"
        "**assistant**, 2026-03-30 09:07\n\n```text\nreply 1\n```\n\n"
    )
