"""A disk that is full or read-only, and a damaged database: a clear error, no damage, and recovery."""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.client import Client
from tests.support.provider import Pause
from tests.support.replies import say
from tests.support.transcripts import ClaudeCode
from tests.support.world import ROOT, need


class SmallDisk:
    """A tmpfs over the workspace's `data/`, seen only by what is run in its mount namespace."""

    def __init__(self, world):
        self.world, self.data = world, world.workspace.data
        script = 'mount -t tmpfs -o size=4m,mode=700 small "$1" && echo && read -r _'
        command = [
            need("unshare", "util-linux"),
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            script,
            "sh",
            self.data,
        ]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self.holder.stdout.readline():
            pytest.skip("needs user namespaces")
        self.enter = [
            "nsenter",
            "--preserve-credentials",
            "--user",
            "--mount",
            "--target",
            str(self.holder.pid),
        ]
        outside = world.command
        world.command = lambda *words: [*self.enter, *outside(*words)]

    def run(self, script):
        return subprocess.check_output([*self.enter, "sh", "-c", script, "sh", self.data], text=True)

    def fill(self):
        self.run('cat /dev/zero > "$1/filler" || true')

    def leave_free(self, kilobytes):
        self.fill()
        self.run(f'truncate -s -{kilobytes}K "$1/filler"')

    def files(self, pattern):
        return self.run(f'cd "$1" && echo {pattern}').split()


@pytest.fixture
def disk(idle):
    if sys.platform != "linux":
        pytest.skip("needs Linux's mount namespaces")
    small = SmallDisk(idle)
    yield small
    subprocess.run(idle.command("down"), capture_output=True)
    small.holder.communicate(b"\n")


def test_on_a_full_disk_nothing_is_sent_or_acknowledged_and_space_is_all_that_it_takes(idle, disk):
    idle.cli("send", "before")
    slow = idle.provider.will(Pause(say("x", "y" * 2_000_000), after='"x"'))
    with idle.spawn("send", "during") as sender:
        assert slow.reached.wait(10)
        disk.fill()
        slow.resume.set()
        assert "the disk is full" in sender.communicate()[1]
        assert sender.returncode == 1
    assert "the disk is full" in idle.fails("send", input="z" * 2_000_000)
    assert len(idle.provider.requests) == 2
    disk.run('rm "$1/filler"')
    idle.cli("send", "after")
    assert [row["content"] for row in idle.objects("history") if row["role"] == "user"] == [
        "before",
        "during",
        "after",
    ]
    assert idle.objects("sql", "PRAGMA integrity_check") == [{"integrity_check": "ok"}]


def test_deleting_a_chat_frees_a_disk_that_is_nearly_full(idle, disk):
    row = {"role": "user", "timestamp": "2020-01-01T10:00:00Z"}
    lines = [json.dumps(row | {"id": f"m{n}", "content": os.urandom(90).hex(" ", 3)}) for n in range(1200)]
    idle.cli("import", "-", "--chat", "big", input="\n".join(lines))
    disk.leave_free(600)
    assert "1200 message(s)" in idle.cli("chats", "delete", "big", "--yes").stderr
    disk.run('head -c 1500000 /dev/zero > "$1/more"')
    assert idle.objects("sql", "PRAGMA integrity_check") == [{"integrity_check": "ok"}]


@pytest.mark.parametrize("source", ["chat.jsonl", "a transcript"])
def test_an_import_that_does_not_fit_gives_the_disk_back(idle, disk, tmp_path, source):
    texts, path = [os.urandom(1000).hex() for _ in range(2000)], tmp_path / "large.jsonl"
    if source == "chat.jsonl":
        row = {"role": "user", "timestamp": "2020-01-01T10:00:00Z"}
        path.write_text("\n".join(json.dumps(row | {"id": text[:20], "content": text}) for text in texts))
    else:
        transcript = ClaudeCode()
        for text in texts:
            transcript.user(text)
            transcript.reply("Yes.")
        transcript.save(path)
    assert idle.cli("import", path, status=1).stderr.endswith("the disk is full\n")
    assert idle.objects("sql", "SELECT id FROM messages") == []
    disk.run('head -c 2000000 /dev/zero > "$1/more"')
    idle.cli("send", "after")


@pytest.mark.parametrize("left_by_a_kill", [None, "backup", "backup.123.tmp"])
def test_an_upgrade_needs_room_for_one_copy_and_leaves_no_other(idle, disk, tmp_path, left_by_a_kill):
    (old := tmp_path / "old.db").write_bytes(
        gzip.decompress((ROOT / "tests/history/released/format-2.db.gz").read_bytes())
    )
    with closing(sqlite3.connect(old)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE ballast AS SELECT randomblob(1000000)")
    disk.run(f'cp "{old}" "$1/history.db"')
    disk.leave_free(500)
    assert "the disk is full" in idle.fails("chats")
    assert disk.files("history.db.v*") == ["history.db.v*"]
    disk.run('rm "$1/filler"')
    disk.leave_free(old.stat().st_size // 1000 + 300)
    if left_by_a_kill:
        disk.run(f'cp "{old}" "$1/history.db.v2.{left_by_a_kill}"')
    assert idle.cli("chats").stderr == ""
    assert disk.files("history.db.v*") == ["history.db.v2.backup"]


def test_a_read_only_folder_is_a_clear_error(idle, disk):
    idle.cli("send", "before")
    idle.cli("down")
    disk.run('mount -o remount,ro,bind "$1"')
    assert "Read-only file system" in idle.fails("send", "during")
    disk.run('mount -o remount,rw,bind "$1"')
    idle.cli("send", "after")
    assert len(idle.objects("history")) == 4


@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_database_is_named_and_left_alone_and_a_backup_restores_it(idle, tmp_path, start):
    idle.cli("send", "before")
    idle.cli("backup", tmp_path / "backup.db")
    idle.cli("down")
    path = Path(idle.workspace.database)
    whole = path.read_bytes()
    path.write_bytes(damaged := whole[:start] + b"\x55" * (len(whole) - start))
    for command in (["send", "during"], ["history"]):
        assert "restore a backup" in idle.fails(*command)
    assert path.read_bytes() == damaged
    shutil.copy(tmp_path / "backup.db", path)
    idle.cli("send", "after")
    assert idle.said() == ["before", "after"]


def test_a_clock_that_jumps_either_way_changes_no_earlier_stamp_and_no_order(world):
    client, times = (
        Client(world),
        ["2026-03-30 09:07", "2031-01-01 10:00", "1999-01-01 10:00", "2026-03-30 09:08"],
    )
    for time in times:
        world.at(time).send("own")
        own = world.provider.last.texts
        relayed = client.say("relayed")
    assert [text[1:17] for text in own] == [text[1:17] for text in relayed] == times
    rows = world.objects("history", "--chat", "default")
    assert [row["local_time"][:16] for row in rows[::2]] == times
