"""A disk that is full or read-only, and a damaged database: a clear error, no damage, and recovery."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.client import Client
from tests.support.provider import Pause
from tests.support.replies import say
from tests.support.world import need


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
        subprocess.run([*self.enter, "sh", "-c", script, "sh", self.data], capture_output=True, check=True)

    def fill(self):
        self.run('cat /dev/zero > "$1/filler" || true')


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
