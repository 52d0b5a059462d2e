"""A deleted chat goes at once for every reader, and then from the disk, whatever else is going on."""

import gzip
import json
import os
import random
import re
import subprocess
import sys
from contextlib import contextmanager
from copy import deepcopy
from datetime import timedelta
from itertools import count
from pathlib import Path
from textwrap import dedent

import pytest
import time_machine

from clawmini.history import clearing, database, deleting, importing, schema, threads
from tests.history.test_merging import exported, take_in
from tests.history.test_owning import forked
from tests.support.client import Client, assistant, stamped, text, user
from tests.support.provider import Pause, refuse
from tests.support.replies import say
from tests.support.world import until

SECRET = "xylophonist"
SMALLEST = clearing._SHORT._replace(seconds=-1, rest=0)


def is_on_disk(world):
    return SECRET[2:].encode() in world.bytes_on_disk()  # the index shares a word's start with the one before


def delete(world, name):
    return world.cli("chats", "delete", name, "--yes").stderr


def delete_in_steps(world, monkeypatch, chat_ids, between, idle_since=None):
    """Deletes in the smallest steps, and calls `between` after each."""
    clear = clearing.clear
    for stride in ("_SHORT", "_LONG"):
        monkeypatch.setattr(clearing, stride, SMALLEST)
    monkeypatch.setattr(clearing, "clear", lambda db, path, *_: clear(db, path, lambda _: between()))
    with schema.opened(world.workspace.database, write=True) as db:
        return deleting.delete_chats(db, world.workspace.database, chat_ids, idle_since)


def cut_short(world, chat_id, steps, ending="os._exit(9)"):
    """Ends a deletion after so many steps. Returns False if it was done before."""
    script = f"""
        import itertools, os, sys
        from clawmini.history import clearing, deleting, schema
        numbers, clear = itertools.count(1), clearing.clear
        def pause(_):
            if next(numbers) == {steps}: {ending}
        clearing._SHORT = clearing._LONG = clearing.{SMALLEST!r}
        clearing.clear = lambda db, path: clear(db, path, pause)
        with schema.opened(sys.argv[1], write=True) as db:
            deleting.delete_chats(db, sys.argv[1], [{chat_id}], None)
    """
    done = subprocess.run(
        [sys.executable, "-c", dedent(script), world.workspace.database], capture_output=True
    )
    assert not done.stderr or done.stderr.endswith(b"KeyboardInterrupt\n"), done.stderr
    return done.returncode != 0


@contextmanager
def reading(world):
    """Holds a read open in another process, as a pager does."""
    script = """
        import sqlite3, sys
        db = sqlite3.connect(f"file:{sys.argv[1]}?mode=ro", uri=True)
        db.execute("BEGIN")
        print(db.execute("SELECT count(*) FROM messages").fetchall(), flush=True)
        sys.stdin.read()
    """
    with subprocess.Popen(
        [sys.executable, "-c", dedent(script), world.workspace.database], stdin=-1, stdout=-1
    ) as reader:
        assert reader.stdout.readline()
        yield


def seen(world, chat):
    """What the model saw in each call of a chat."""
    calls = world.column(
        "SELECT calls.id FROM calls JOIN chats ON chats.id = chat_id WHERE session = ?", chat
    )
    return [json.loads(world.http(f"-/seen?call={call}").body)["messages"] for call in calls]


def fork_of(client, session, history):
    fork = Client(client.world, client.api, {"x-session-id": session})
    fork.history = history
    client.world.later(minutes=1)
    return fork


def test_deleting_asks_first_really_removes_the_text_and_spares_a_fork(world):
    fork = forked(world)
    until(lambda: world.sql("SELECT 1 FROM search('xylophonist')"))
    assert (
        "nothing was deleted"
        in world.cli("chats", "delete", "client/shared-words", input="\n", status=1).stderr
    )
    with world.spawn("chats", "delete", "client/shared-words", stdin=-1) as process:
        assert "Deleted 1 chat" in process.communicate("y\n")[1]
    assert world.sql("SELECT 1 FROM search('xylophonist')") == []
    assert b"lophonist" not in world.bytes_on_disk()
    for _ in range(2):
        assert fork.say("still here")[:2] == [
            stamped("09:07", "shared words"),
            stamped("09:08", "in the fork"),
        ]
        world.restart()
    assert len(world.objects("history", "--search", "shared")) == 1


def spawn_subagent(world, chat, task, answer=None):
    """Has an own chat start a subagent, after a call whose arguments are no JSON."""

    def reply(request):
        if len(request.texts) == 1 and request.texts[0].endswith(task):
            return answer or say("done")
        is_first = request.messages[-1]["role"] == "user" and request.texts[-1].endswith("go")
        return say("ok", calls=[("remind", "{not json"), ("spawn_subagent", {"task": task})] * is_first)

    world.provider.usual = reply
    world.send("go", chat=chat)
    if not answer:
        until(lambda: not world.sql("SELECT 1 FROM reminders") and "running" not in world.outcomes())


def test_an_own_chats_subagents_go_with_it_and_no_others(world, new_world):
    spawn_subagent(world, "a", SECRET)
    spawn_subagent(world, "b", "kept")
    other = new_world().start()
    other.sql("INSERT INTO sqlite_sequence VALUES ('reminders', 2)")  # so its subagent has the same name
    spawn_subagent(other, "b", "elsewhere")
    other.stop()
    world.cli("import", "-", input=other.cli("export", "--chat", "b").stdout)
    world.cli("chats", "rename", "a", "renamed")
    assert "Deleted 2 chat" in delete(world, "renamed")
    assert not is_on_disk(world)
    assert 'subagent "b.subagent-3"' in world.cli("history", "--chat", "b-imported").stdout
    assert "Deleted 1 chat" in delete(world, "b-imported")
    assert world.column("SELECT name FROM chats ORDER BY 1") == ["b", "b.subagent-3"]


def test_a_subagent_that_is_at_work_or_waiting_goes_with_its_chat(world):
    spawn_subagent(world, "default", SECRET, slow := Pause(say("late")))
    assert slow.reached.wait(10)
    world.sql("INSERT INTO reminders VALUES (9, 'task', 'next', '2030-01-01', 1, 'default', ?)", SECRET)
    assert "Deleted 2 chat" in delete(world, "default")
    slow.resume.set()
    world.stop()
    assert (world.sql("SELECT name FROM chats"), is_on_disk(world)) == ([], False)


def test_deleting_by_age_takes_only_idle_chats(world):
    world.at("2020-01-01 10:00").send("old", chat="old")
    world.now = None
    world.send("new", chat="new")
    world.cli("chats", "delete", "--before", "90d", "--yes")
    assert world.said() == ["new"]


def test_what_several_deleted_chats_shared_goes_to_the_one_that_stays(world):
    world.at("2020-01-01 10:00")
    first, second, last = (Client(world, headers={"x-session-id": name}) for name in "abc")
    first.say("of the first")
    second.say("of the second")
    for borrower, lender in ((first, second), (last, first)):  # so the oldest chat inherits on the way
        borrower.history = list(lender.history)
        world.later(minutes=1)
        borrower.say("borrowing")
    world.now = None
    sent = last.say("still active")
    assert "Deleted 2 chat" in world.cli("chats", "delete", "--before", "90d", "--yes").stderr
    world.restart()
    assert last.say("again")[:4] == sent
    assert sent[0] == "[2020-01-01 10:00 EST] of the second"
    assert world.said() == ["of the second", "borrowing", "borrowing", "still active", "again"]


def test_a_chat_that_wakes_after_it_was_chosen_for_being_idle_is_spared(world, monkeypatch):
    for name in ("old", "woken"):
        world.at("2020-01-01 10:00").send(name, chat=name)
    world.at("2026-01-01 10:00").send("again", chat="woken")
    assert delete_in_steps(world, monkeypatch, [1, 2], lambda: None, "2021") == (1, 2, False)
    assert world.said() == ["woken", "again"]


def test_a_chat_is_gone_from_the_first_step_on_and_requests_are_served_between_steps(world, monkeypatch):
    client, stored = Client(world, headers={"x-session-id": "doomed"}), []
    client.history = [role(f"{SECRET} {number}") for number in range(300) for role in (user, assistant)]
    client.say(SECRET)

    def between():
        stored.extend(world.column("SELECT count(*) FROM messages WHERE chat_id = 1"))
        assert not world.send("served").error
        for route in ("-/chats", "-/messages?search=xylo"):
            assert SECRET.encode() not in world.http(route).body
        assert world.sql("SELECT 1 FROM history WHERE chat != 'default'") == []

    assert delete_in_steps(world, monkeypatch, [1], between) == (1, 602, False)
    assert max(before - after for before, after in zip([602, *stored], [*stored, 0], strict=True)) < 100
    assert not is_on_disk(world)


@pytest.mark.parametrize("is_serving", [True, False])
def test_a_deletion_takes_short_steps_only_while_the_daemon_is_serving(world, monkeypatch, is_serving):
    client, left, clear = Client(world), [], clearing.clear
    client.history = [role(f"{SECRET} {number}") for number in range(300) for role in (user, assistant)]
    client.say(SECRET)
    world.send("the last request")
    world.stop()
    world.sql("INSERT INTO marks SELECT id, 'quiet' FROM messages")
    for stride in ("_SHORT", "_LONG"):
        monkeypatch.setattr(clearing, stride, getattr(clearing, stride)._replace(seconds=-1))

    def pause(db):
        left.append(deleting.count_messages(db, [1]))

    monkeypatch.setattr(clearing, "clear", lambda db, path: clear(db, path, pause))
    with (
        time_machine.travel(world.now + timedelta(seconds=0.5 if is_serving else 2), tick=False),
        schema.opened(world.workspace.database, write=True) as db,
    ):
        deleting.delete_chats(db, world.workspace.database, [1], None)
    assert left[0] > 500 if is_serving else left[0] == 0
    assert (is_on_disk(world), world.sql("PRAGMA foreign_key_check")) == (False, [])


def test_no_word_stays_in_the_index_though_messages_are_indexed_during_its_purge(world, monkeypatch):
    kept = Client(world)
    kept.history = [role(os.urandom(500).hex(" ", 4)) for _ in range(50) for role in (user, assistant)]
    kept.say("kept")
    world.send(SECRET)
    until(lambda: world.sql("SELECT 1 FROM search(?)", SECRET))
    world.stop()
    world.sql("INSERT INTO search (search) VALUES ('optimize')")
    late = iter(range(1000, 1005))

    def between():
        if (
            not world.sql("SELECT 1 FROM calls WHERE chat_id = 2")
            and next(steps) > 2
            and (row := next(late, None))
        ):
            world.sql("INSERT INTO search (rowid, words) VALUES (?, 'late')", row)

    steps = count()
    delete_in_steps(world, monkeypatch, [2], between)
    assert (next(late, None), is_on_disk(world)) == (None, False)


def test_the_name_and_the_session_of_a_chat_are_free_while_it_is_cleared(world, monkeypatch):
    client, steps = Client(world, headers={"x-session-id": "s"}), iter([True])
    client.say("asked")
    world.send(SECRET)
    world.later(minutes=1)

    def between():
        if next(steps, False):
            world.send("anew")
            assert world.provider.last.texts == [stamped("09:08", "anew")]
            assert client.say("more") == ["asked", stamped("09:08", "more")]

    delete_in_steps(world, monkeypatch, [1, 2], between)
    assert world.said() == ["anew", "asked", "more"]


def test_a_turn_that_is_under_way_does_not_bring_its_chat_back(world, monkeypatch):
    slow = world.provider.will(Pause(say(SECRET, calls=[("current_time", {})])))
    with world.spawn("send", SECRET) as sending:
        until(lambda: world.provider.requests)
        delete_in_steps(world, monkeypatch, [1], lambda: (slow.resume.set(), sending.wait()))
    assert (world.sql("SELECT * FROM chats"), is_on_disk(world)) == ([], False)


@pytest.mark.parametrize("ending", ["raise KeyboardInterrupt", "os._exit(9)"])
def test_the_daemon_ends_a_deletion_that_was_cut_short(world, ending):
    world.send("kept", chat="kept")
    world.send(SECRET, chat="doomed")
    until(lambda: world.sql("SELECT 1 FROM search(?)", SECRET))
    assert cut_short(world, 2, 1, ending)
    assert world.said() == ["kept"]
    until(lambda: not world.sql("SELECT 1 FROM deleted_chats"))
    assert not is_on_disk(world)


def test_after_a_kill_at_any_step_an_export_is_whole_and_no_word_is_left(world, new_world):
    forked(world)
    until(lambda: world.sql("SELECT 1 FROM search(?)", SECRET))
    world.stop()
    original, exports = Path(world.workspace.database).read_bytes(), set()
    for steps in range(1, 100):
        Path((copy := new_world()).workspace.database).write_bytes(original)
        if not cut_short(copy, 1, steps):
            break
        exports.add(copy.cli("export").stdout)
        assert copy.said() == ["shared words", "in the fork"]
        assert copy.sql("SELECT 1 FROM search(?)", SECRET) == []
        if not copy.sql("SELECT 1 FROM deleted_chats"):
            assert not is_on_disk(copy)
    assert (len(exports), steps > 5) == (1, True)
    assert "Imported 5 " in new_world().cli("import", "-", input=exports.pop()).stdout


def test_a_backup_or_a_second_try_first_ends_a_deletion_that_was_killed(idle, tmp_path):
    for chat in ("first", "second"):
        idle.cli("send", "--chat", chat, SECRET if chat == "first" else "other words")
    idle.cli("down")
    original = Path(idle.workspace.database).read_bytes()
    assert cut_short(idle, 1, 1)
    idle.cli("backup", tmp_path / "copy.db")
    assert SECRET.encode() not in (tmp_path / "copy.db").read_bytes()
    Path(idle.workspace.database).write_bytes(original)
    assert cut_short(idle, 1, 1)
    assert "no chat named" in idle.cli("chats", "delete", "first", "--yes", status=1).stderr
    assert (is_on_disk(idle), idle.said()) == (False, ["other words"])


def test_ctrl_c_says_that_the_text_is_not_erased_yet(idle):
    idle.cli("send", SECRET)
    idle.cli("down")
    script = """
        import signal
        from clawmini import cli
        from clawmini.history import clearing
        clearing.Loans = lambda db: signal.default_int_handler(signal.SIGINT, None)
        cli.main()
    """
    words = ["--workspace", idle.folder, "chats", "delete", "default", "--yes"]
    done = subprocess.run([sys.executable, "-c", dedent(script), *words], capture_output=True, text=True)
    assert (done.returncode, "not yet erased" in done.stderr, is_on_disk(idle)) == (130, True, True)


def test_a_deletion_says_that_it_waits_for_an_import(idle):
    idle.cli("send", SECRET)
    with importing.if_free(idle.workspace.database):
        deletion = idle.spawn("chats", "delete", "default", "--yes")
        assert "Waiting for an import" in deletion.stderr.readline()
    assert "Deleted 1 chat" in deletion.communicate()[1]


def test_a_chat_can_be_imported_again_after_its_deletion_was_killed(idle):
    idle.cli("send", "hi")
    idle.cli("down")
    exported = idle.cli("export").stdout
    assert cut_short(idle, 1, 1)
    idle.cli("import", "-", input=exported)
    idle.cli("send", "again")
    assert idle.said() == ["hi", "again"]


@pytest.mark.parametrize("is_running", [True, False])
def test_the_text_goes_once_a_reader_has_gone(idle, is_running):
    idle.cli("send", SECRET)
    if not is_running:
        idle.cli("down")
    with reading(idle):
        assert "another program is reading" in delete(idle, "default")
        assert is_on_disk(idle)
    until(lambda: not is_on_disk(idle))


@pytest.mark.parametrize("made_by", ["this release", "format-1", "format-2"])
def test_the_space_comes_back_and_little_more_is_needed_meanwhile(idle, monkeypatch, made_by):
    path = idle.workspace.database
    if made_by != "this release":
        sample = Path(__file__).with_name("released") / f"{made_by}.db.gz"
        Path(path).write_bytes(gzip.decompress(sample.read_bytes()))
    client = Client(idle.start(), headers={"x-session-id": "large"})
    for _ in range(6):
        client.history = [user([{"type": "image", "data": os.urandom(50_000).hex()}]) for _ in range(100)]
        client.say("large")
    idle.send("stored after it", chat="later")
    idle.stop()
    sizes = [database.size(path)]
    large = idle.column("SELECT id FROM chats WHERE session = 'large'")
    delete_in_steps(idle, monkeypatch, large, lambda: sizes.append(database.size(path)))
    assert sizes[0] > 60e6
    assert max(sizes) < sizes[0] + 20e6
    assert database.size(path) < 1e6
    assert idle.sql("PRAGMA integrity_check") == [("ok",)]
    assert ("an upgrade wrote" in delete(idle, "later")) == (made_by != "this release")


def test_the_log_shrinks_once_a_reader_has_gone(world):
    log = database.log_path(world.workspace.database)
    with reading(world):
        for _ in range(4):
            Client(world).say([{"type": "image", "data": os.urandom(5_000_000).hex()}])
        until(lambda: world.sql("SELECT 1 FROM searchable WHERE through_id = (SELECT max(id) FROM messages)"))
        assert os.path.getsize(log) > 40e6
    until(lambda: os.path.getsize(log) <= 2**24)


CUTS = {
    "a block": ([text(f"notes {SECRET}"), text("look")], [text("look")]),
    "an image": ([{"type": "image", "data": SECRET}, text("look")], [text("look")]),
    "a client's context": ([text(f"<system-reminder>{SECRET}</system-reminder>"), text("look")], "look"),
}


@pytest.mark.parametrize("cut", CUTS)
def test_what_a_fork_cut_from_a_shared_message_goes_with_the_original(world, new_world, api, cut):
    original = Client(world, api, {"x-session-id": "original"})
    world.provider.will(say("A reply that is long enough to be told from all others."))
    original.say(CUTS[cut][0])
    fork = fork_of(original, "fork", [user(CUTS[cut][1]), *original.history[1:]])
    assert fork.say("in the fork")[0] == stamped("09:07", "look")
    fork.history[0] = user([text("look", cache_control={"type": "ephemeral"})])
    sent, before = fork.say("a second version"), seen(world, "fork")
    until(lambda: world.sql("SELECT 1 FROM search('version')"))
    delete(world, world.column("SELECT name FROM chats WHERE id = 1")[0])
    assert not is_on_disk(world)
    assert world.said()[0] == "look"
    assert len(world.objects("history", "--search", "look")) == 1
    assert seen(world, "fork") == before
    assert fork.say("goes on")[:3] == sent
    world.restart()
    assert fork.say("and on")[:3] == sent
    fork.world = new_world().at("2026-03-31 10:00").start()
    fork.world.cli("import", "-", input=world.cli("export").stdout)
    assert fork.say("elsewhere")[:3] == sent


@pytest.mark.parametrize("holder", ["another fork", "the same fork later", "the fork during the deletion"])
def test_a_message_stays_whole_while_any_call_holds_it_whole(world, monkeypatch, holder):
    (whole, cut), original = CUTS["an image"], Client(world, headers={"x-session-id": "original"})
    original.say(whole)
    fork = fork_of(original, "fork", [user(cut), *original.history[1:]])
    fork.say("in the fork")
    if holder == "another fork":
        fork = fork_of(original, "other", list(original.history))
    fork.history[0] = user(whole)
    if holder == "the fork during the deletion":
        read = clearing.Loans
        monkeypatch.setattr(clearing, "Loans", lambda db: (read(db), fork.say("whole"))[0])
    else:
        fork.say("whole")
    delete_in_steps(world, monkeypatch, [1], lambda: None)
    assert SECRET in world.column("SELECT wire FROM messages WHERE id = 1")[0]
    assert "image" in str(seen(world, fork.headers["x-session-id"])[-1][0])


@pytest.mark.parametrize("is_cut", [True, False])
def test_a_message_that_was_merged_into_a_shared_one_stays_only_if_a_fork_has_its_text(world, is_cut):
    original = Client(world, "claude", {"x-session-id": "original"})
    original.say("first")
    world.provider.will(refuse(500, "no"))
    original.post([*original.history, user([text(SECRET)])])
    world.later(minutes=1)
    original.say([text(SECRET), text("merged")])
    fork = fork_of(original, "fork", list(original.history))
    if is_cut:
        fork.history[2] = user([text("merged")])
    sent = fork.say("in the fork")
    delete(world, "client/first")
    assert world.said() == ["first", *[SECRET] * (not is_cut), "merged", "in the fork"]
    assert is_on_disk(world) != is_cut
    world.restart()
    assert fork.say("again")[:-1] == sent


def fork_at_random(world, chance, words, clients, turns):
    for _ in range(turns):
        client = chance.choice(clients)
        if client.history and chance.random() < 0.3:
            clients.append(client := fork_of(client, str(len(clients)), deepcopy(client.history)))
        for message in client.history[::2]:
            if chance.random() < 0.4 and len(message["content"]) > 1:
                del message["content"][0]
            message["content"][-1]["cache_control"] = chance.choice([None, {"type": "ephemeral"}])
        world.later(minutes=1)
        client.say([{"type": "image", "data": next(words)}, text(next(words)), text(next(words))])


def all_sent(world):
    """The stamps and bytes of each call's messages, by its uid."""
    with schema.opened(world.workspace.database) as db:
        return {
            uid: [(row.stamps, body) for row, _, body in threads.as_sent(db, call_id, api)[0]]
            for uid, call_id, api in db.execute("SELECT uid, id, api FROM calls").fetchall()
        }


def delete_by_id(world, chat_id):
    with schema.opened(world.workspace.database, write=True) as db:
        deleting.delete_chats(db, world.workspace.database, [chat_id], None)


@pytest.mark.parametrize("seed", [0, 1, 6])
def test_deleting_among_random_forks_changes_no_other_call_and_leaves_only_what_they_sent(world, seed):
    chance, words = random.Random(seed), (f"word{number:03}x" for number in count())
    fork_at_random(world, chance, words, [Client(world, "claude", {"x-session-id": "0"})], 30)
    before, chat_ids = all_sent(world), world.column("SELECT id FROM chats")
    for chat_id in chance.sample(chat_ids, len(chat_ids)):
        delete_by_id(world, chat_id)
        assert (after := all_sent(world)).items() <= before.items()
        on_disk = world.bytes_on_disk().decode("latin-1")
        assert set(re.findall(r"word\d+x", on_disk)) <= set(re.findall(r"word\d+x", str(after)))
    assert after == {}


@pytest.mark.parametrize("seed", range(4))
def test_exports_from_before_and_after_a_deletion_keep_every_call_exact(world, new_world, seed):
    chance, words = random.Random(seed), (f"word{number:03}x" for number in count())
    clients, other, truth = [Client(world, "claude", {"x-session-id": "0"})], new_world(), {}
    for _ in range(3):
        fork_at_random(world, chance, words, clients, 10)
        take_in(other, backup := exported(world))
        truth = all_sent(world) | truth
        delete_by_id(world, chance.choice(world.column("SELECT id FROM chats LIMIT 2")))
        fork_at_random(world, chance, words, clients, 5)
        truth = all_sent(world) | truth
        take_in(other, exported(world))
        take_in(world, backup)
        assert all_sent(other) == truth
        assert all_sent(world).items() <= truth.items()
    for chat_id in world.column("SELECT id FROM chats"):
        delete_by_id(world, chat_id)
        assert all_sent(world).items() <= truth.items()
    assert world.sql("SELECT 1 FROM messages") == []


def test_a_message_that_was_edited_in_an_export_wedges_neither_the_page_nor_a_deletion(world, new_world):
    original = Client(world, headers={"x-session-id": "original"})
    original.say(f"{SECRET} is a word, in a question that is long enough for a patch to refer to it")
    fork_of(original, "fork", [user([text(original.history[0]["content"])]), original.history[1]]).say("fork")
    other = new_world().start()
    take_in(other, exported(world).replace(SECRET.encode(), b"x"))
    assert json.loads(other.http("-/seen?call=2").body)["missing"] == 1
    delete_by_id(other, 1)
    assert other.column("SELECT count(*) FROM chats") == [1]
