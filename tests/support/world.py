"""A workspace, its daemon and its provider, driven as a user would drive them."""

import asyncio
import http.client
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import uvloop

from clawmini.server import pidfile
from clawmini.server.daemon import Daemon
from clawmini.workspace import Workspace

ROOT = Path(__file__).parents[2]
# Each wire format is served under a provider of its own.
FORMATS = {"openai-chat": "openai-chat", "openai-responses": "openai-responses", "claude": "anthropic"}
APIS = tuple(FORMATS)
NEW_YORK = ZoneInfo("America/New_York")
CLAWMINI = [sys.executable, "-m", "clawmini"]


def need(program, package):
    return shutil.which(program) or pytest.skip(f"needs {program}: install {package}")


def until(condition, seconds=20):
    """Waits for something that another process or thread does."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return result


def local(text):
    return datetime.fromisoformat(text).replace(tzinfo=NEW_YORK).astimezone(UTC)


class Said(str):
    """The text of a turn, with its notices and its error."""

    notices = ()
    error = None


class World:
    def __init__(self, root, provider):
        self.root, self.provider = root, provider
        self.folder = root / ".clawmini"
        self.workspace = Workspace(str(self.folder))
        self.workspace.create()
        self.settings_file = self.folder / "settings.json"
        self.token = self.workspace.token()
        self.now = None
        self.daemon = None
        providers = {name: {"api": api, "baseUrl": provider.url} for name, api in FORMATS.items()}
        self.settings = {"timezone": "America/New_York", "model": "openai-chat/m", "providers": providers}
        self.configure(notifications=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.daemon:
            self.stop()
        elif os.path.exists(self.workspace.data):
            self.kill()

    def configure(self, **changes):
        self.settings |= changes
        draft = self.folder / "draft"
        draft.write_text(json.dumps(self.settings))
        draft.replace(self.settings_file)
        return self

    def at(self, new_york_time):
        self.now = local(new_york_time)
        return self

    def later(self, **duration):
        self.now += timedelta(**duration)

    def start(self):
        ready = Future()

        async def run():
            self.loop = asyncio.get_running_loop()
            self.daemon = Daemon(self.workspace, lambda: self.now or datetime.now(UTC))
            try:
                await self.daemon.run(lambda: ready.set_result(None))
            except Exception as error:
                self.daemon = None
                ready.set_exception(error)

        self.thread = threading.Thread(target=lambda: uvloop.run(run()), daemon=True)
        self.thread.start()
        ready.result(30)
        return self

    def stop(self):
        with suppress(RuntimeError):  # it has stopped by itself
            self.loop.call_soon_threadsafe(self.daemon.stop)
        self.thread.join(30)
        assert not self.thread.is_alive()
        self.daemon = None

    def restart(self):
        self.stop()
        self.start()

    def tick(self):
        """What the daemon does by itself every two seconds."""
        asyncio.run_coroutine_threadsafe(self.daemon.refresh(), self.loop).result(30)

    @property
    def pidfile(self):
        return pidfile.find(self.workspace)

    def kill(self):
        if found := self.pidfile:
            os.kill(found.pid, signal.SIGKILL)
            until(lambda: not self.pidfile)

    def url(self, rest=""):
        return f"http://127.0.0.1:{self.pidfile.port}/{self.token}/{rest}"

    def open(self, path, body=None, headers=None, method=None):
        """Sends a request under the token, and gives the connection to read the answer from."""
        connection = http.client.HTTPConnection("127.0.0.1", self.pidfile.port, timeout=60)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        path = path if path.startswith("/") else f"/{self.token}/{path}"
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def http(self, *arguments, **options):
        with closing(self.open(*arguments, **options)) as connection:
            response = connection.getresponse()
            response.body = response.read()
        return response

    def send(self, text, **options):
        lines = [json.loads(line) for line in self.http("-/send", {"text": text} | options).body.splitlines()]
        said = Said("".join(line.get("text", "") for line in lines))
        said.notices = [line["notice"] for line in lines if "notice" in line]
        said.error = lines[-1].get("error")
        assert said.error or "done" in lines[-1]
        return said

    def command(self, *words):
        return [*CLAWMINI, "--workspace", str(self.folder), *map(str, words)]

    def spawn(self, *words, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(self.command(*words), **pipes | options)

    def cli(self, *words, input="", status=0, **options):
        done = subprocess.run(
            self.command(*words), input=input, capture_output=True, encoding="utf-8", timeout=200, **options
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    def fails(self, *words, **options):
        """The one line that a failed command prints."""
        (line,) = self.cli(*words, status=1, **options).stderr.splitlines()
        assert line.startswith("error: ")
        return line

    def objects(self, *words):
        return [json.loads(line) for line in self.cli(*words, "--json").stdout.split("\n") if line]

    def sql(self, query, *values):
        with closing(sqlite3.connect(self.workspace.database, timeout=30)) as db, db:
            return db.execute(query, values).fetchall()

    def column(self, query, *values):
        return [row[0] for row in self.sql(query, *values)]

    def said(self, role="user"):
        return self.column("SELECT content FROM history WHERE role = ? ORDER BY id", role)

    def outcomes(self):
        return self.column("SELECT outcome FROM calls ORDER BY id")

    def log(self):
        return Path(self.workspace.log).read_text()

    def bytes_on_disk(self, pattern="history.db*"):
        """Read by another process: closing a file here would drop the locks of a daemon in this one."""
        return subprocess.run(["cat", *Path(self.workspace.data).glob(pattern)], capture_output=True).stdout
