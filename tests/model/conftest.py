"""Runs a real model: SmolLM2-360M on llama-server. `.ci/run` shows how to get both."""

import os
import socket
import subprocess
import urllib.request
from contextlib import suppress

import pytest

from tests.support.world import need, until


@pytest.fixture(scope="session")
def llama():
    model = os.environ.get("CLAWMINI_TESTS_MODEL") or pytest.skip(
        "needs a model: run tests/model/make_model.py, and put the file's path in CLAWMINI_TESTS_MODEL"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = (
        f"--host 127.0.0.1 --port {port} -c 8192 -np 1 -n 40 --temp 0 --cache-ram 0 --offline -t 2".split()
    )
    command = [need("llama-server", "llama.cpp from conda-forge"), "-m", model, *options]

    def is_up():
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(is_up, 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
