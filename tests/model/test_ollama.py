"""A real Ollama, with the test model. `.ci/run` shows how to get both."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress
from itertools import pairwise

import ollama
import pytest

from tests.support.client import system, user
from tests.support.world import need, until

pytestmark = pytest.mark.xdist_group("llama")


@pytest.fixture
def server(tmp_path):
    model = os.environ.get("CLAWMINI_TESTS_MODEL") or pytest.skip("needs a model in CLAWMINI_TESTS_MODEL")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    program = need("ollama", "ollama from conda-forge")
    env = {"HOME": str(tmp_path), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": "384"}
    (tmp_path / "Modelfile").write_text(f"FROM {model}\nPARAMETER num_predict 4\nPARAMETER num_thread 1")

    def is_up():
        with suppress(ConnectionError):
            return ollama.Client(url).ps()

    with subprocess.Popen(
        [program, "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            until(is_up, 60)
            subprocess.run([program, "create", "m"], cwd=tmp_path, env=env, check=True, capture_output=True)
            yield url
        finally:
            process.terminate()  # so that it ends its runner
    shutil.rmtree(tmp_path / ".ollama")  # it holds a copy of the model


def test_the_model_knows_the_year_only_through_the_gateway(world, server):
    def ask(url):
        messages = [system("You are a helpful assistant."), user("What year is it?")]
        options = {"temperature": 0, "num_predict": 20, "num_thread": 1}
        return "".join(
            line.message.content
            for line in ollama.Client(url).chat("m", messages, stream=True, options=options)
        )

    providers = {"ollama": {"api": "openai-chat", "baseUrl": f"{server}/v1"}}
    world.configure(providers=providers, model="ollama/m").at("2031-03-30 09:07")
    answer = ask(world.url("ollama"))
    assert "2031" in answer
    assert "2031" not in ask(server)
    assert (world.said(), world.said("assistant"), world.outcomes()) == (
        ["What year is it?"],
        [answer],
        ["ok"],
    )
    env = os.environ | {"OLLAMA_HOST": world.url("ollama")}
    assert "m:latest" in subprocess.check_output(["ollama", "list"], env=env, text=True)


def test_an_own_chat_is_cut_before_ollama_would_drop_messages(world, server):
    providers = {"ollama": {"baseUrl": f"{server}/v1"}}
    world.configure(providers=providers, model="ollama/m", tools=False)
    notices = [notice for number in range(7) for notice in world.send(f"{number} " + "word " * 30).notices]
    assert any("outgrew" in notice for notice in notices)
    # Ollama counts what it keeps, so the count of a request that has grown shows that nothing was dropped.
    for before, now in pairwise(world.sql("SELECT length, input_tokens FROM calls ORDER BY id")):
        assert now[0] <= before[0] or now[1] - before[1] > 50
    assert "context of 384 tokens" in world.send("word " * 400).notices[0]
