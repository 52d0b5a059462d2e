import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clawmini.errors import ClawminiError
from clawmini.history import database, layouts, schema, store
from clawmini.resources import migration_files
from clawmini.server import daemon
from tests.support.client import Client, system, user
from tests.support.provider import Pause
from tests.support.replies import say
from tests.support.world import until


def connect(world):
    return closing(sqlite3.connect(world.workspace.database, isolation_level=None, timeout=10))


def test_the_database_itself_refuses_to_update_a_message_or_a_finished_call(world):
    world.send("hi")
    for statement in ("UPDATE messages SET content = 'x'", "UPDATE calls SET style = 'off'"):
        with pytest.raises(sqlite3.IntegrityError, match="never updated"):
            world.sql(statement)


def test_the_view_has_its_promised_columns(world):
    world.configure(systemPrompt="Be brief.").send("hi")
    with connect(world) as db:
        cursor = db.execute("SELECT * FROM history")
        rows = [dict(zip([column[0] for column in cursor.description], row, strict=True)) for row in cursor]
    assert rows == world.objects("history")
    assert rows[0] == {
        "id": 1,
        "chat": "default",
        "role": "user",
        "display_role": None,
        "content": "hi",
        "created_at": "2026-03-30T13:07:00.000Z",
        "local_time": "2026-03-30 09:07:00",
        "timezone": "America/New_York",
        "client": None,
        "project": None,
    }


def test_another_programs_locks_lose_no_message_and_stall_no_stream(world):
    client = Client(world, stream=True)
    slow = world.provider.will(Pause(say("first", "second", "x" * 2**20)))
    streaming = world.open(client.path, client.body([user("streamed")])).getresponse()
    with connect(world) as reader, connect(world) as writer:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM history").fetchall()
        assert world.send("during a read") == "reply 2"
        writer.execute("BEGIN IMMEDIATE")
        waiting = world.open(client.path, client.body([user("during a write")]))
        time.sleep(2)
        assert len(world.provider.requests) == 2  # nothing is sent before it is stored
        slow.resume.set()
        while b"second" not in streaming.readline():
            pass
        writer.execute("COMMIT")
    assert b"[DONE]" in streaming.read()
    assert b"[DONE]" in waiting.getresponse().read()
    assert world.said() == ["streamed", "during a read", "during a write"]


def test_a_reply_is_kept_even_if_its_client_leaves_while_it_waits_for_the_lock(world):
    client = Client(world, stream=True)
    broken = world.provider.will(Pause(say("half", "more"), after="half", then="reset"))
    connection = world.open(client.path, client.body([user("hi")]))
    with connect(world) as writer, connection.getresponse() as response:
        while b"half" not in response.readline():
            pass
        writer.execute("BEGIN IMMEDIATE")
        broken.resume.set()
        time.sleep(0.2)  # for the daemon to see the reset, which nothing outside it shows
        response.close()
        connection.close()
        world.http("-/chats")
    until(lambda: world.said("assistant") == ["half"], 5)


@pytest.mark.parametrize("asker", ["gateway", "streaming gateway", "own chat"])
def test_a_reply_reaches_its_client_under_a_long_lock_and_is_stored_afterwards(world, monkeypatch, asker):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.1)
    monkeypatch.setattr(store, "KEEP_SECONDS", 0.1)
    client, slow = (
        Client(world, stream=asker.startswith("streaming")),
        world.provider.will(Pause(say("paid for"))),
    )
    request = ("-/send", {"text": "hi"}) if asker == "own chat" else (client.path, client.body([user("hi")]))
    with closing(world.open(*request)) as asking, connect(world) as writer:
        until(lambda: world.provider.requests)
        writer.execute("BEGIN IMMEDIATE")
        slow.resume.set()
        answer = asking.getresponse().read()
        assert (b"paid for" in answer, b'"error"' in answer) == (True, False)
        assert "has kept it locked" in world.send("too late", chat="other").error
    until(lambda: world.outcomes() == ["ok"])
    assert world.said("assistant") == ["paid for"]


@pytest.mark.parametrize("kind", ["copy", "dump", "link", "link to a copy"])
def test_a_copy_of_the_database_or_a_link_to_it_works(idle, tmp_path, kind):
    idle.cli("send", "first")
    idle.cli("down")
    path, other = idle.workspace.database, tmp_path / "elsewhere.db"
    if kind == "dump":  # as `sqlite3 .dump` restores it
        with connect(idle) as db:
            db.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    if kind == "link":
        shutil.copy(path, other)
    else:
        idle.sql("VACUUM INTO ?", str(other))
    os.unlink(path)
    (os.symlink if "link" in kind else os.rename)(other, path)
    idle.cli("send", "xylophone")
    assert idle.said() == ["first", "xylophone"]
    assert idle.sql("SELECT * FROM pragma_journal_mode, pragma_auto_vacuum") == [("wal", 1)]
    idle.cli("chats", "delete", "default", "--yes")
    assert os.path.islink(path) == ("link" in kind)
    assert b"lophone" not in b"".join(file.read_bytes() for file in tmp_path.rglob("*.db*"))


def test_a_message_is_kept_even_if_its_client_leaves_at_once(world):
    client = Client(world)
    for number in range(20):
        world.open(client.path, client.body([user(f"m{number}")])).close()
    until(lambda: len(world.said()) == 20 and "running" not in world.outcomes())


def test_a_lock_that_is_never_freed_is_a_clear_error(world, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.1)
    with connect(world) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert "another program has kept it locked" in world.send("hi").error
    assert world.provider.requests == []


def test_nothing_is_written_to_a_database_that_was_deleted(idle, monkeypatch):
    monkeypatch.setattr(daemon, "TICK_SECONDS", 1000)  # or it leaves before it is asked
    assert idle.start().http("-/chats").status == 200
    os.unlink(idle.workspace.database)
    assert "was deleted or replaced" in idle.send("hi").error
    assert idle.provider.requests == []


def test_a_database_from_a_newer_version_is_refused_untouched(idle):
    idle.cli("status")
    idle.sql("INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('clawmini', '9999_later')")
    before = Path(idle.workspace.database).read_bytes()
    for command in (["send", "hi"], ["history"], ["import", os.devnull]):
        assert "written by a newer clawmini" in idle.fails(*command)
    assert Path(idle.workspace.database).read_bytes() == before


@pytest.mark.parametrize("works", [True, False])
def test_migrations_back_up_first_and_apply_all_or_not_at_all(world, monkeypatch, tmp_path, works):
    world.send("hi")
    world.stop()
    (tmp_path / "9998_a.sql").write_text("CREATE TABLE one (x); DELETE FROM calls;")
    (tmp_path / "9999_b.sql").write_text("CREATE TABLE two (x);" + ("" if works else "SELECT nonsense;"))
    files = migration_files()
    monkeypatch.setattr(
        schema, "migration_files", lambda: [*files, *sorted(map(str, tmp_path.glob("*.sql")))]
    )
    if works:
        world.start()
    else:
        with pytest.raises(ClawminiError, match="nonsense"):
            world.start()
    assert (
        world.column("SELECT name FROM sqlite_master WHERE name IN ('one', 'two')") == ["one", "two"] * works
    )
    assert world.outcomes() == ["ok"] * (not works)
    shutil.copy(f"{world.workspace.database}.v{len(files)}.backup", tmp_path / "copy.db")
    with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        assert copy.execute("SELECT outcome FROM calls").fetchall() == [("ok",)]


@given(st.lists(st.lists(st.integers(1, 12), max_size=12), min_size=1, max_size=6))
def test_a_layout_gives_back_the_ids_that_it_was_made_from(requests):
    held = []
    for ids in requests:
        layouts.apply(layouts.encode(ids, held), held, int)
        assert held == ids


def test_the_record_of_requests_grows_with_the_turns_and_not_their_square(world):
    clients, sizes = [Client(world), Client(world)], []
    for turn in range(200):
        for client in clients:  # two at once, so that neither has consecutive ids
            client.history[:1] = [system(f"It is turn {turn}.")]
            client.say(f"turn {turn}")
        sizes += world.column("SELECT sum(length(layout)) FROM calls")
    assert sizes[199] < 2.5 * sizes[99]


@pytest.mark.parametrize(("commits", "pauses"), [(0, 1), (3, 4), (1000, 25)])
def test_a_long_job_gives_way_while_requests_are_stored_but_not_for_ever(world, monkeypatch, commits, pauses):
    world.stop()
    paused = []

    def pause(_):
        paused.append(True)
        if len(paused) <= commits:
            world.sql(f"INSERT INTO chats (name) VALUES ('c{len(paused)}')")

    monkeypatch.setattr(database, "time", SimpleNamespace(sleep=pause))
    with connect(world) as db:
        database.give_way(db)
    assert len(paused) == pauses
