"""Installs and starts what is measured. Everything runs with an empty HOME and only loopback."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.benchmarks.load import KEY, Connection, Conversation, Target
from tests.support.world import ROOT

PEERS = Path(os.environ.get("CLAWMINI_TESTS_PEERS", ROOT / ".cache" / "peers"))
OURS = ROOT / ".cache" / "benchmarked"
BASELINE = ROOT / ".cache" / "baseline"
PORTS = {"direct": 9100, "clawmini": 9101, "Portkey": 9102, "LiteLLM": 9103}
PROVIDER_URL = f"http://127.0.0.1:{PORTS['direct']}/v1"
_TENSORZERO = f"""
[gateway]
observability.enabled = false
disable_pseudonymous_usage_analytics = true
[models.m]
routing = ["p"]
providers.p = {{ type = "openai", model_name = "m", api_base = "{PROVIDER_URL}", api_key_location = "none" }}
"""
_START_TENSORZERO = """
import signal, sys, tensorzero
gateway = tensorzero._start_http_gateway(config_file=sys.argv[1], clickhouse_url=None, postgres_url=None,
    valkey_url=None, async_setup=False)
print("serving at", gateway.base_url, flush=True)
signal.pause()
"""


def install(*, peers):
    """clawmini is installed as a user would have it, compiled and outside the checkout."""
    names = ("litellm[proxy]", "llm", "tensorzero") if peers else ()
    packages = {PEERS / name.partition("[")[0]: name for name in names}
    for folder, package in (packages | {OURS: ROOT}).items():
        if not folder.exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        elif folder != OURS:
            continue
        subprocess.run([folder / "bin/pip", "install", "-q", package], check=True)
    if peers and not (PEERS / "node").exists():
        subprocess.run(["npm", "install", "--prefix", PEERS / "node", "@portkey-ai/gateway"], check=True)


def install_baseline(revision):
    subprocess.run([sys.executable, "-m", "venv", "--clear", BASELINE], check=True)
    subprocess.run([BASELINE / "bin/pip", "install", "-q", f"git+file://{ROOT}@{revision}"], check=True)


def enter_loopback_namespace():
    """Portkey listens on every interface, and no peer should reach anything."""
    script = 'ip link set lo up && exec "$@"'
    again = [sys.executable, "-m", "tests.benchmarks", "--inside", *sys.argv[1:]]
    os.execvp("unshare", ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh", *again])


class Programs(ExitStack):
    def __init__(self, home, install=OURS, port=PORTS["clawmini"]):
        super().__init__()
        self.home, self.running, self.install, self.ports = home, {}, install, PORTS | {"clawmini": port}
        self.environment = {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "TZ": "UTC",
            "DO_NOT_TRACK": "1",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_MASTER_KEY": KEY,
            "TRUSTED_CUSTOM_HOSTS": "127.0.0.1",
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": PROVIDER_URL,
        }
        self.callback(lambda: [self.stop(name) for name in list(self.running)])
        self.use_workspace("first")

    def use_workspace(self, name, **more):
        self.workspace = self.home / name
        self.environment["CLAWMINI_DIR"] = str(self.workspace)
        self.run("clawmini", "init")
        settings = {
            "model": "p/m",
            "port": self.ports["clawmini"],
            "providers": {"p": {"baseUrl": PROVIDER_URL}},
        }
        (self.workspace / "settings.json").write_text(json.dumps(settings | more))
        self.run("clawmini", "status")

    def command(self, program, *words):
        return [
            self.install / "bin/clawmini" if program == "clawmini" else PEERS / "llm/bin/llm",
            *map(str, words),
        ]

    def run(self, *words, expect="", quiet=False):
        """Milliseconds for a command."""
        started = time.perf_counter()
        output = {"stdout": subprocess.DEVNULL if quiet else subprocess.PIPE, "stderr": subprocess.PIPE}
        done = subprocess.run(self.command(*words), env=self.environment, input="", text=True, **output)
        took = (time.perf_counter() - started) * 1000
        assert done.returncode == 0, done.stderr
        assert quiet or expect in done.stdout, done.stdout[:500]
        return took

    def _recipe(self, name):
        port = self.ports.get(name)
        if name == "direct":
            return [sys.executable, "-m", "tests.benchmarks.instant", str(port)], Target(name, port)
        if name == "TensorZero":
            (path := self.home / "tensorzero.toml").write_text(_TENSORZERO)
            command = [PEERS / "tensorzero/bin/python", "-c", _START_TENSORZERO, path]
            return command, Target(name, 0, "/openai/v1", model="tensorzero::model_name::m")
        if name == "clawmini":
            token = self.workspace / "data/token"
            token.exists() or token.write_text(os.urandom(16).hex())
            return self.command(name, "serve"), Target(name, port, f"/{token.read_text()}/p", stamps=True)
        if name == "Portkey":
            headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": PROVIDER_URL}
            command = [PEERS / "node/node_modules/.bin/gateway", "--headless", f"--port={port}"]
            return command, Target(name, port, headers=headers, streams=False)  # they fail on Node 20
        model = {"model_name": "m", "litellm_params": {"model": "openai/m", "api_base": PROVIDER_URL}}
        config = {"model_list": [model], "litellm_settings": {"telemetry": False}}
        (path := self.home / "litellm.yaml").write_text(json.dumps(config))
        command = [
            PEERS / "litellm/bin/litellm",
            "--config",
            path,
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
        ]
        return command, Target(name, port)

    async def start(self, name):
        """The target, and the milliseconds until it had served a first request."""
        command, target = self._recipe(name)
        started = time.perf_counter()
        with open(self.home / f"{name}.log", "w") as log:
            self.running[name] = psutil.Popen(command, env=self.environment, stdout=log, stderr=log, cwd=ROOT)
        while True:
            if told := re.search(r"serving at \S+:(\d+)", (self.home / f"{name}.log").read_text()):
                target.port = int(told[1])  # TensorZero picks its own
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", target.port)) == 0:
                    break
            assert self.running[name].poll() is None, (self.home / f"{name}.log").read_text()
            time.sleep(0.002)
        connection = await Connection.to(target)
        await connection.turn(Conversation())
        connection.close()
        return target, (time.perf_counter() - started) * 1000

    def stop(self, name):
        process = self.running.pop(name)
        if process.poll() is None:
            process.terminate()
        process.wait()

    def megabytes(self, name):
        process = self.running[name]
        return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]) / 1e6
