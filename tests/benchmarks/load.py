"""Conversations to send, a light client to send them with, and the check of every answer."""

import asyncio
import itertools
import json
import os
import random
import re
import time
from dataclasses import dataclass, field

from tests.benchmarks.instant import REST, THINK, expected
from tests.support.client import PATHS

KEY = f"sk-{os.urandom(24).hex()}"
_random = random.Random(7)
_WORDS = ["".join(_random.choices("etaoinshrdlucmfwyp", k=_random.randint(2, 9))) for _ in range(5000)]
_marks = itertools.count()


def prose(characters):
    return " ".join(_random.choices(_WORDS, k=characters // 6))


@dataclass
class Target:
    name: str
    port: int
    base: str = "/v1"
    headers: dict = field(default_factory=dict)
    stamps: bool = False
    model: str = "m"
    streams: bool = True


class Conversation:
    """Holds its messages as JSON, so that making a request costs little."""

    def __init__(self, api="openai-chat", unseen=0, characters=700):
        self.api, self.characters, self.turns = api, characters, 0
        self.headers, self.last_fields = {}, b""
        roles = itertools.islice(itertools.cycle(("user", "assistant")), unseen)
        self.messages = [self._json(role, prose(characters // 2)) for role in roles]

    @staticmethod
    def _json(role, content):
        return json.dumps({"role": role, "content": content}).encode()

    def ask(self, text=None, attachment=None, *, think=False):
        self.mark = f"{next(_marks):08}"
        self.turns += 1
        text = text or f"{prose(self.characters)} mark-{self.mark}" + f" {THINK}" * think
        kind = "input_text" if self.api == "openai-responses" else "text"
        self.messages.append(
            self._json("user", [attachment, {"type": kind, "text": text}] if attachment else text)
        )
        return self

    def answered(self, text):
        self.messages.append(self._json("assistant", text))

    def request(self, target, stream=False, **headers):
        name = b"input" if self.api == "openai-responses" else b"messages"
        options = b'"model": "%b"' % target.model.encode() + b', "stream": true' * stream
        body = b'{%b, "%b": [%b]%b}' % (options, name, b", ".join(self.messages), self.last_fields)
        headers |= {"Host": "127.0.0.1", "Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        lines = [f"{name}: {value}" for name, value in (headers | self.headers | target.headers).items()]
        head = [f"POST {target.base}/{PATHS[self.api]} HTTP/1.1", *lines, f"Content-Length: {len(body)}"]
        return "\r\n".join([*head, "", ""]).encode() + body

    def reply_from(self, target):
        return expected(self.mark, self.turns if target.stamps else 0)


class Agent(Conversation):
    """As a coding agent sends it: a long system prompt with a date, 30 kB of tools, and a session."""

    def __init__(self, characters=3000):
        super().__init__(characters=characters)
        environment = "<env>\n  Today's date: Mon Mar 30 2026\n</env>"
        self.messages.append(self._json("system", f"{prose(15_000)}\n{environment}\n{prose(3000)}"))
        self.headers = {"User-Agent": "opencode/1", "x-session-id": os.urandom(8).hex()}
        self.last_fields = b', "tools": ' + json.dumps(list(map(_tool, range(14)))).encode()


def _tool(number):
    properties = {f"p{n}": {"type": "string", "description": prose(80)} for n in range(8)}
    function = {"name": f"t{number}", "description": prose(1500), "parameters": {"properties": properties}}
    return {"type": "function", "function": function}


class Connection:
    @classmethod
    async def to(cls, target):
        self = cls()
        self.target = target
        await self.open()
        return self

    async def open(self):
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.target.port, limit=2**26)

    async def call(self, conversation, stream=False, **headers):
        """Milliseconds until the last byte of a right answer."""
        request = conversation.request(self.target, stream, **headers)
        started = time.perf_counter()
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        body = await self.reader.readuntil(b" with ") if stream and b" 200 " in head[:15] else b""
        self.first_word = (time.perf_counter() - started) * 1000
        if length := re.search(rb"(?i)content-length: *(\d+)", head):
            body += await self.reader.readexactly(int(length[1]) - len(body))
        else:
            body += await self.reader.readuntil(b"\r\n0\r\n\r\n")
        took = (time.perf_counter() - started) * 1000
        if stream:
            body = _dechunked(body)
            assert b" w198" in body, body[-300:]
        assert conversation.reply_from(self.target).encode() in body, (self.target.name, head, body[:300])
        return took

    async def turn(self, conversation):
        took = await self.call(conversation.ask())
        conversation.answered(conversation.reply_from(self.target))
        return took

    async def thoughtful_turn(self, conversation):
        """Milliseconds until the first word from a provider that thinks."""
        await self.call(conversation.ask(think=True), self.target.streams)
        conversation.answered(conversation.reply_from(self.target) + REST * self.target.streams)
        return self.first_word

    def close(self):
        self.writer.close()


def _dechunked(body):
    pieces, at = [], 0
    while size := int(body[at : (end := body.index(b"\r\n", at))], 16):
        pieces.append(body[end + 2 : end + 2 + size])
        at = end + 4 + size
    return b"".join(pieces)
