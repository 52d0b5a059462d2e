"""A provider on a real socket, which records what it gets and answers as a test tells it to."""

import contextlib
import json
import re
import select
import socket
import struct
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

from tests.support.replies import BY_PATH, Say, say


@dataclass
class Received:
    method: str
    path: str
    headers: object
    body: bytes
    port: int  # the sender's, which tells its connections apart

    @property
    def endpoint(self):
        """The path's last word, which tells the wire format."""
        return re.split("[/:]", self.path.partition("?")[0])[-1]

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def messages(self):
        if contents := self.json.get("contents"):
            return [{"role": one["role"], "content": one["parts"]} for one in contents]
        return self.json.get("messages") or self.json["input"]

    @property
    def texts(self):
        """What the model reads of each message from the user."""
        return [
            text_of(m["content"]) for m in self.messages if m.get("role") == "user" and text_of(m["content"])
        ]


def text_of(content):
    return content if isinstance(content, str) else "|".join(b["text"] for b in content if "text" in b)


@dataclass
class Raw:
    """Exactly this answer. Chunks are sent as a stream."""

    status: int
    body: bytes | Iterable[bytes]
    headers: dict = field(default_factory=dict)


def refuse(status, message, **headers):
    headers = {"retry-after-ms": "1"} | {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw(status, json.dumps({"error": {"message": message}}).encode(), headers)


@dataclass
class Pause:
    """Streams `reply` up to the chunk that holds `after`, or nothing. Then waits, stops or resets."""

    reply: Say
    after: str | None = None
    then: str = "wait"
    reached: threading.Event = field(default_factory=threading.Event)
    resume: threading.Event = field(default_factory=threading.Event)
    hung_up: threading.Event = field(default_factory=threading.Event)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def version_string(self):
        return self.server.name

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Received(self.command, self.path, self.headers, body, self.client_address[1])
        answer = self.server.answer(request)
        if isinstance(answer, Raw):
            self.send(answer)
            return
        render = BY_PATH[request.endpoint]
        lines = {"Content-Type": "application/x-ndjson"} if request.endpoint == "chat" else {}
        if isinstance(answer, Pause):
            self.pause(answer, render(answer.reply, True), lines)
        elif request.json.get("stream", request.endpoint in ("chat", "streamGenerateContent")):
            self.send(Raw(200, render(answer, True), lines))
        else:
            self.send(Raw(200, json.dumps(render(answer, False)).encode()))

    do_GET = do_DELETE = do_POST

    def send(self, answer):
        if not isinstance(answer.body, bytes):
            self.start_stream(answer.headers)
            self.write_chunks(chain(answer.body, [b""]))
            return
        self.send_response(answer.status)
        for name, value in ({"Content-Type": "application/json"} | answer.headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(answer.body)))
        self.end_headers()
        self.wfile.write(answer.body)

    def start_stream(self, headers):
        self.send_response(200)
        for name, value in ({"Content-Type": "text/event-stream"} | headers).items():
            self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def write_chunks(self, chunks):
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def pause(self, pause, chunks, headers):
        sent = pause.after and next(n for n, chunk in enumerate(chunks, 1) if pause.after.encode() in chunk)
        self.start_stream(headers)
        self.write_chunks(chunks[: sent or 0])
        pause.reached.set()
        if pause.then == "stop":
            self.write_chunks([b""])
            return
        while not pause.resume.wait(0.005) and not self.server.closing:
            if select.select([self.connection], [], [], 0)[0]:
                pause.hung_up.set()
                self.close_connection = True
                return
        if pause.then == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.shutdown(socket.SHUT_RDWR)
            self.close_connection = True
        else:
            self.write_chunks([*chunks[sent or 0 :], b""])


class Provider(ThreadingHTTPServer):
    """Answers from `script` while it lasts, then from `usual`, a function of the request."""

    request_queue_size = 1024
    name = "scripted"

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.requests = []
        self.script = deque()
        self.usual = lambda request: say("reply ", str(len(self.requests)))
        self.closing = False
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def will(self, *answers):
        self.script.extend(answers)
        return answers[0]

    def answer(self, request):
        self.requests.append(request)
        with contextlib.suppress(IndexError):
            return self.script.popleft()
        return self.usual(request)

    @property
    def last(self):
        return self.requests[-1]

    def handle_error(self, request, client_address):
        """A daemon that is killed resets its connections."""

    def __exit__(self, *_):
        self.closing = True
        self.shutdown()
        self.server_close()
