"""A person at a real client, in a scratch home, with a mock model behind it."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pexpect

from tests.support.provider import Raw, refuse
from tests.support.replies import BY_PATH, say
from tests.support.world import ROOT, until

CACHE = Path(os.environ.get("CLAWMINI_TESTS_CACHE", ROOT / ".cache")) / "clients"
KEY = "made-up-key-0123456789abcdef"


class Session:
    def __init__(self, root, provider, url, programs):
        """`url` is where the client is pointed, and `programs` is the client's `bin` folder."""
        self.home, self.project = root / "home", root / "project"
        self.provider, self.url = provider, url
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{programs}:{CACHE}/node/bin:/usr/bin:/bin",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "TZ": "Etc/GMT+12",
            "DO_NOT_TRACK": "1",
        }
        self.typed = []
        self.untimed = []  # what it typed and the client sends only with a later message
        self.calls = []  # each is made in reply to the next request that offers its tool
        self.answers = {}  # for a side request that holds these words, the reply that it needs
        self.delay = 0
        provider.usual = self.model
        self.home.mkdir()
        self.write(self.project / "notes.txt", "The kettle is in the shed.\n")
        self.run("git", "init", "-q")

    def model(self, request):
        if request.endpoint == "models":
            return Raw(200, b'{"data": [{"id": "m"}]}')
        if request.method != "POST" or request.endpoint not in BY_PATH:
            return refuse(404, "not found")
        body, number = request.json, len(self.provider.requests)
        options = {"model": body.get("model", "m"), "input_tokens": len(request.body) // 4}
        time.sleep(self.delay)
        for words, answer in self.answers.items():
            if words.encode() in request.body:
                return say(answer, **options)
        options["signature"] = f"c2lnbmVk{number:04}"
        if self.calls and f'"name": "{self.calls[0][0].split(".")[-1]}"' in json.dumps(body.get("tools")):
            return say(calls=[self.calls.pop(0)], **options)
        return say("Answer ", f"number {number}.", **options)

    def write(self, path, content):
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    def types(self, text, *calls):
        """Notes what the person types next, and the tool calls that the model answers with."""
        self.typed.append(text)
        self.calls += calls
        return text

    def next_day(self):
        """Moves the client's date on by a day, by moving it across the date line."""
        self.env["TZ"] = "Etc/GMT-12"

    def run(self, *command, input=""):
        options = {"cwd": self.project, "env": self.env, "timeout": 120, "text": True}
        done = subprocess.run(command, input=input, capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextmanager
    def terminal(self, program, *arguments, ready):
        options = {"cwd": self.project, "env": self.env, "dimensions": (50, 160), "encoding": "utf-8"}
        with pexpect.spawn(
            program, list(arguments), timeout=120, codec_errors="replace", **options
        ) as self.child:
            self.child.logfile_read = (self.home / "terminal.log").open("a")
            self.child.ptyproc.delayafterterminate = 2  # seconds for each signal to end it
            self.child.expect(ready)
            self.settle()
            yield

    def enter(self, text, wait=True):
        before = len(self.provider.requests)
        self.child.send(text)
        self.child.expect(pexpect.TIMEOUT, timeout=0.5)  # or the return would count as part of a paste
        self.child.send("\r")
        if wait:
            until(lambda: self.child.expect(pexpect.TIMEOUT, timeout=0.2) or self.provider.requests[before:])
            self.settle()

    def settle(self):
        """Waits until the client has made no request for a while."""
        seen = None
        while seen != (seen := len(self.provider.requests)):
            self.child.expect(pexpect.TIMEOUT, timeout=3 + self.delay)
