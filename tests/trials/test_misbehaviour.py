"""Providers and clients that stall, reset, never end or vanish."""

import http.client
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import repeat

import psutil
import pytest

from tests.support.client import ALL_APIS, Client, user
from tests.support.provider import Pause, Raw, refuse
from tests.support.replies import say
from tests.support.world import until

PAGE = Raw(502, b"<html><h1>Bad Gateway</h1></html>", {"Content-Type": "text/html"})
NONSENSE = Raw(200, [b"data: {]\n\n", b'data: {"choices": 5, "type": []}\n\n', b"\xff\x00\n\ndata: [1"])


def test_a_reset_in_a_stream_reaches_the_client_as_one_and_what_came_is_kept(world, api):
    client = Client(world, api, stream=True)
    broken = world.provider.will(Pause(say("half", "more"), after="half", then="reset"))
    response = world.open(client.path, client.body([user("hi")])).getresponse()
    while b"half" not in response.readline():
        pass
    broken.resume.set()
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        response.read()
    assert (world.said("assistant"), world.outcomes()) == (["half"], ["cut"])


@pytest.mark.parametrize(
    "answer",
    [
        PAGE,
        NONSENSE,
        Raw(200, b"<html>Log in</html>"),
        Raw(200, b""),
        Raw(200, [b'data: {"error": {"message": "busy"}}\n\n']),
    ],
)
def test_what_is_no_reply_passes_as_it_came_and_is_recorded_as_failed(world, api, answer):
    world.provider.usual = lambda request: answer
    response = Client(world, api).post([user("hi")])
    assert (response.status, response.body) == (
        answer.status,
        answer.body if isinstance(answer.body, bytes) else b"".join(answer.body),
    )
    assert (world.said("assistant"), world.outcomes()) == ([], ["failed"])


def test_an_endless_stream_is_ended_at_the_limit(world):
    world.provider.will(Raw(200, repeat(b"x" * 2**20)))
    assert "larger than the limit of 64 MiB" in world.send("hi").error
    assert world.outcomes() == ["failed"]


@pytest.mark.timeout(1000)
def test_a_model_that_is_silent_for_long_is_waited_for(world, scale):
    slow = [world.provider.will(Pause(say("at last"))) for _ in range(2)]
    client = Client(world, stream=True)
    connections = [world.open(client.path, client.body([user("hi")])), world.open("-/send", {"text": "hi"})]
    time.sleep(scale(1, 610))
    for pause in slow:
        pause.resume.set()
    assert all(b"at last" in connection.getresponse().read() for connection in connections)


def test_a_client_that_does_not_read_holds_back_the_provider_and_nobody_else(idle):
    idle.cli("up")
    daemon, client = psutil.Process(idle.pidfile.pid), Client(idle, stream=True)
    client.post([user("warm up")])
    before = daemon.memory_info().rss
    idle.provider.will(Raw(200, [b": %b\n\n" % (b"x" * 50_000)] * 1000 + [b"data: [DONE]\n\n"]))
    response = idle.open(client.path, client.body([user("slow")])).getresponse()
    for _ in range(20):
        assert idle.send("meanwhile").error is None
    assert daemon.memory_info().rss - before < 20e6
    assert len(response.read()) > 50e6


@pytest.mark.timeout(3600)
def test_memory_open_files_and_the_log_stay_flat(idle, scale):
    idle.cli("up")
    daemon = psutil.Process(idle.pidfile.pid)
    answers = {
        "page": lambda: PAGE,
        "nonsense": lambda: NONSENSE,
        "refuse": lambda: refuse(400, "no"),
        "stop": lambda: Pause(say("half", "more"), after="half", then="stop"),
        "vanish": lambda: Pause(say("half", "more"), after="half"),
    }

    def answer(request):
        idle.provider.requests.clear()
        return answers.get(request.headers["X-Do"], lambda: say(os.urandom(8).hex()))()

    def work(seed, requests):
        chance = random.Random(seed)
        for number in range(requests):
            if number % 20 == 0:
                client = Client(idle, chance.choice(ALL_APIS))
            asked = [*client.history, user(chance.randbytes(100).hex())]
            what = chance.choice([*answers, "malformed", "own", *["plain"] * 8, *["stream"] * 4])
            body = b'{"messages": [' if what == "malformed" else client.body(asked) | {"stream": True}
            if what == "plain":
                client.history = asked + client.ask(asked)
            elif what == "own":
                idle.send("hi", chat=f"c{seed}-{number // 100}")
            else:
                with (
                    closing(idle.open(client.path, body, {"X-Do": what})) as connection,
                    connection.getresponse() as response,
                ):
                    response.read(10 if what == "vanish" else None)

    idle.provider.usual, samples = answer, []
    for stage in range(10):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4 * stage, 4 * stage + 4), [scale(50, 2500)] * 4))
        until(lambda: not idle.sql("SELECT 1 FROM calls WHERE outcome != 'ok' AND outcome = 'running'"))
        samples.append(
            (
                daemon.memory_info().rss // 10**6,
                daemon.num_fds(),
                os.path.getsize(f"{idle.workspace.database}-wal") // 10**6,
            )
        )
    print("MB, open files and MB of log after each tenth:", samples)
    memory, files, log = zip(*samples, strict=True)
    assert memory[-1] - memory[4] <= 12
    assert max(files) <= files[0] + 8
    assert max(log) <= 64
    assert "Error" not in idle.log()
