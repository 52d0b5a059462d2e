"""Checks each setup against the real client: directly, under `run`, and after `connect`.

    python -m tests.connect.real_clients [WORD...]

It runs the setups whose names have one of the words. The clients must be on PATH. It needs Linux, since it
moves into namespaces with only loopback, where the providers' names lead to a mock.
"""

import json
import os
import re
import ssl
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import trustme

from tests.connect.setups import PROVIDERS, SETUPS, A
from tests.support.world import CLAWMINI

QUESTION = "Whichyear"
# The words before and after a setup's own, to ask one question and exit.
ONE_SHOT = {
    "claude": ([], ["-p"]),
    "codex": ([], ["exec"]),
    "opencode": (["run"], []),
    "gemini": ([], ["-m", "gemini-2.5-flash", "-p"]),
    "qwen": ([], ["-p"]),
    "pi": ([], ["-p"]),
    "aider": ([], ["--yes-always", "--no-gitignore", "--no-show-model-warnings", "--message"]),
    "llm": ([], []),
}
QUIET = dict.fromkeys(
    [
        "DO_NOT_TRACK",
        "DISABLE_TELEMETRY",
        "DISABLE_AUTOUPDATER",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "PI_OFFLINE",
        "OPENCODE_DISABLE_AUTOUPDATE",
        "OPENCODE_DISABLE_MODELS_FETCH",
    ],
    "1",
) | {
    "AIDER_ANALYTICS": "false",
    "AIDER_CHECK_UPDATE": "false",
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "GEMINI_TELEMETRY_ENABLED": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
}
HOSTS = sorted({urlsplit(setup.url).hostname for setup in SETUPS.values() if setup.url})
ACCOUNT = {
    "id": "x",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}
ANSWERS = {
    "check": {"accounts": [ACCOUNT]},  # Codex asks which host serves a ChatGPT plan
    "chat": {
        "model": "m",
        "message": {"role": "assistant", "content": "x"},
        "done": True,
    },  # or aider retries
}
received = []  # for each request with the question: its URL, its credentials, and whether it is stamped


class Mock(BaseHTTPRequestHandler):
    """Refuses a question, which ends the client."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") or QUESTION.encode() in body:
            names = ("Authorization", "x-api-key", "x-goog-api-key", "X-DashScope-CacheControl")
            url = self.headers["Host"].replace("localhost", "127.0.0.1") + self.path
            is_stamped = re.search(rb"\[\d{4}-\d\d-\d\d \d\d:\d\d \S+\] " + QUESTION.encode(), body)
            if in_query := re.search(r"key=([^&]+)&", url):  # LiteLLM moves it, for any other URL
                url, self.headers["x-goog-api-key"] = url.replace(in_query[0], ""), in_query[1]
            received.append(((url, *map(self.headers.get, names)), bool(is_stamped)))
        known = ANSWERS.get(self.path.rpartition("/")[2])
        answer = json.dumps(known or {"error": {"message": "no"}}).encode()
        self.send_response(200 if known else 426 if self.headers.get("Upgrade") else 400)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def log_message(self, *_):
        pass


def start_mock(folder):
    """Returns the variables that make clients trust the mock."""
    (folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(HOSTS)}\n")
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*HOSTS).configure_cert(tls)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for port in (443, 11434):
        server = ThreadingHTTPServer(("127.0.0.1", port), Mock)
        server.handle_error = lambda *_: None
        if port == 443:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    return dict.fromkeys(
        ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"), str(folder / "ca.pem")
    )


def faults(setup, home, variables):
    folder, (name, *words) = setup.write(home), setup.command.split()
    (home / ".clawmini").mkdir()
    (home / ".clawmini/settings.json").write_text(json.dumps({"providers": PROVIDERS}))
    environment = variables | setup.variables | {"HOME": str(home)}
    client = [name, *ONE_SHOT[name][0], *words, *ONE_SHOT[name][1], QUESTION]

    def call(*command):
        received.clear()
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 200}
        said = subprocess.run(command, env=environment, cwd=folder, input="", **options).stdout[-400:]
        return {where for where, _ in received}, any(is_stamped for _, is_stamped in received), said

    call(*CLAWMINI, "up")
    direct, _, said = call(*client)
    if not direct or not all(where[0].startswith(setup.url.partition("//")[2]) for where in direct):
        yield f"directly: {direct or said}"
    if not setup.run:
        found, is_stamped, said = call(*CLAWMINI, "run", "--", *client)
        if found != direct or not is_stamped:
            yield f"under run: {found or said}, stamped: {is_stamped}; directly: {direct}"
    if not setup.connect:
        call(*CLAWMINI, "connect", name)
        found, is_stamped, said = call(*client)
        if found != direct or not (is_stamped or setup.connect is None):
            yield f"connected: {found or said}, stamped: {is_stamped}; directly: {direct}"
        if setup.later:
            environment[setup.later] = A
            found, _, said = call(*client)
            if not found or not all(where[0].startswith(A.partition("//")[2]) for where in found):
                yield f"connected, with {setup.later} set later: {found or said}"
    call(*CLAWMINI, "down")


def main():
    if os.getpid() != 1:
        unshare = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", [*unshare, sys.executable, "-um", __spec__.name, *sys.argv[1:]])
    wanted = [
        name for name in SETUPS if SETUPS[name].url and any(word in name for word in sys.argv[1:] or [""])
    ]
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        variables = QUIET | start_mock(Path(scratch)) | {"PATH": f"{scratch}:{os.environ['PATH']}"}
        Path(scratch, "systemctl").symlink_to("/bin/false")  # so that `connect` installs no service
        for number, name in enumerate(wanted):
            found = list(faults(SETUPS[name], Path(scratch, str(number)), variables))
            print("FAILED" if found else "ok    ", name, *(f"\n    {fault}" for fault in found))
            failed += bool(found)
    sys.exit(f"{failed} of {len(wanted)} setups failed" if failed else 0)


if __name__ == "__main__":
    main()
