"""Notifications, over a real D-Bus session of the test's own."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from jeepney import HeaderFields, MessageType, new_method_return
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

from clawmini.jobs import notifications
from tests.support.provider import Pause, refuse
from tests.support.replies import say
from tests.support.world import need, until

# With no service folders, the bus can start nothing that is installed on this machine.
CONFIGURATION = """<busconfig><type>session</type><listen>unix:path={}/bus</listen><auth>EXTERNAL</auth>
<policy context="default"><allow send_destination="*"/><allow eavesdrop="true"/><allow own="*"/></policy>
</busconfig>"""
HOSTILE = '<a href="x">tea</a> & "); quit(); \\ $(id) é'


@pytest.fixture
def bus(monkeypatch):
    monkeypatch.setattr(notifications, "sys", SimpleNamespace(platform="linux"))
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is too long for a socket's path
        with open(f"{folder}/bus.conf", "w") as file:
            file.write(CONFIGURATION.format(folder))
        command = [need("dbus-daemon", "dbus"), "--config-file", file.name, "--nofork", "--print-address"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
            try:
                monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", daemon.stdout.readline().strip())
                yield folder
            finally:
                daemon.kill()


@pytest.fixture
def desktop(bus):
    """A notification server, which keeps the title and the body of each."""
    desktop = SimpleNamespace(shown=[], features=["body", "body-markup"], is_open=True)

    def serve():
        while desktop.is_open:
            with suppress(TimeoutError):
                call = connection.receive(timeout=0.05)
                if call.header.message_type is not MessageType.method_call:
                    continue
                if call.header.fields[HeaderFields.member] == "GetCapabilities":
                    connection.send(new_method_return(call, "as", (desktop.features,)))
                elif call.header.fields[HeaderFields.signature] == "susssasa{sv}i":
                    desktop.shown.append(call.body[3:5])
                    connection.send(new_method_return(call, "u", (1,)))

    with open_dbus_connection() as connection:
        connection.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))
        (thread := threading.Thread(target=serve)).start()
        yield desktop
        desktop.is_open = False
        thread.join()


def remind(world, text, notifications=True):
    world.configure(notifications=notifications).http("-/remind", {"when": "now", "text": text})


def test_a_reminder_is_shown_as_text_before_the_model_has_answered(desktop, world):
    slow = world.provider.will(Pause(say("Time for tea.")))
    remind(world, f"{HOSTILE}\0")
    escaped = '&lt;a href="x"&gt;tea&lt;/a&gt; &amp; "); quit(); \\ $(id) é'
    assert until(lambda: desktop.shown) == [("Reminder in default", escaped)]
    slow.resume.set()
    desktop.features = ["body"]
    remind(world, HOSTILE)
    assert until(lambda: desktop.shown[1:]) == [("Reminder in default", HOSTILE)]


def test_a_jobs_replies_and_first_failure_are_shown_but_no_quiet_heartbeat(desktop, new_world):
    world = new_world()
    gone = [refuse(404, "gone") for _ in range(3)]
    world.provider.will(say("HEARTBEAT_OK"), *gone[:2], say("One new mail."), gone[2])
    world.provider.usual = lambda request: say("HEARTBEAT_OK")
    world.configure(notifications=None, jobs={"mail": {"every": "1s", "message": "check"}}).start()
    until(lambda: len(desktop.shown) >= 3)
    failure = ("Job mail failed", "openai-chat answered 404: gone")
    assert desktop.shown == [failure, ("Job mail", "One new mail."), failure]


def test_notifications_can_be_turned_off(desktop, world):
    remind(world, "hidden", notifications=False)
    until(lambda: world.outcomes() == ["ok"])
    remind(world, "shown")
    assert until(lambda: desktop.shown) == [("Reminder in default", "shown")]


def test_a_service_finds_the_bus_in_the_runtime_folder(bus, desktop, world, monkeypatch):
    monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS")
    monkeypatch.setenv("XDG_RUNTIME_DIR", bus)
    remind(world, "x" * 10_000)
    assert until(lambda: desktop.shown)[0][1] == "x" * 499 + "…"


@pytest.mark.parametrize("lacking", ["server", "socket", "address"])
def test_a_machine_with_no_desktop_is_no_error(bus, world, monkeypatch, lacking):
    if lacking == "socket":
        os.unlink(f"{bus}/bus")
    if lacking == "address":
        monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS")
    remind(world, "tea")
    until(lambda: "no desktop notification" in world.log() and world.outcomes() == ["ok"])
    assert [word for word in ("Traceback", "ERROR", "WARNING", "tea") if word in world.log()] == []


def test_on_macos_the_text_reaches_osascript_as_a_string_and_not_on_its_command_line(world, monkeypatch):
    program, record = world.root / "osascript", world.root / "record"
    program.write_text(
        f"#!{sys.executable}\nimport json, os, sys\nwith open('{record}.part', 'w') as file:\n"
        f"    json.dump([sys.argv[1:], sys.stdin.read()], file)\nos.rename(file.name, '{record}')"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(world.root))
    monkeypatch.setattr(notifications, "sys", SimpleNamespace(platform="darwin"))
    remind(world, HOSTILE)
    until(record.exists)
    arguments, script = json.loads(record.read_text())
    assert arguments == ["-l", "JavaScript", "-"]
    given = script.partition("displayNotification(")[2].removesuffix(")")
    assert json.loads(f"[{given}]") == [HOSTILE, {"withTitle": "Reminder in default"}]
