"""Nothing that was acknowledged is lost, whenever the daemon dies."""

import http.client
import json
import random
import re
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from tests.support.client import ALL_APIS, Client, assistant, user
from tests.support.replies import say
from tests.support.transcripts import ClaudeCode
from tests.support.world import need

GONE = (OSError, http.client.HTTPException, AttributeError, AssertionError, ValueError, IndexError)


@pytest.mark.timeout(3600)
def test_kills_at_random_moments_under_mixed_load(idle, tmp_path, scale):
    chance, numbers, acknowledged, stop = random.Random(1), count(), [], threading.Event()
    stamps, imports, histories = defaultdict(set), [], set()

    def answer(request):
        idle.provider.requests.clear()
        for text in request.texts[-20:]:
            stamp, _, words = text.rpartition(" ")
            stamps[words].add(stamp)
        return say("re ", request.texts[-1].rpartition(" ")[2])

    def through_gateway(api):
        client, brought = Client(idle, api), []
        while not stop.wait(0.02):
            words = f"g{next(numbers)}"
            try:
                client.history += [user(words), *client.ask([*client.history, user(words)])]
                acknowledged.append(words)
                histories.update(brought)
            except GONE:
                continue
            if len(client.history) % 20 == 0:  # it starts anew, now and then with a history of its own
                brought = [f"h{next(numbers)}" for _ in range(chance.choice([0, 0, 200]))]
                client.history = [(user, assistant)[at % 2](one) for at, one in enumerate(brought)]

    def in_own_chats():
        while not stop.wait(0.02):
            words = f"c{(number := next(numbers))}"
            try:
                acknowledged.extend(
                    [words] if idle.send(words, chat=f"c{number // 100}") == f"re {words}" else []
                )
            except GONE:
                continue

    def import_and_be_killed():
        while not stop.wait(1):
            name, path = f"i{next(numbers)}", tmp_path / "chat.jsonl"
            if len(imports) % 2:
                rows = (json.dumps({"id": n, "role": "user", "content": name}) for n in range(1, 2001))
                path.write_text("\n".join(rows))
                options = ["--chat", name]
            else:
                log, options = ClaudeCode(name), []
                for _ in range(1000):
                    log.user(name)
                    log.reply(name)
                log.save(path)
            with idle.spawn("import", path, *options) as process:
                time.sleep(chance.uniform(0.05, 0.6))
                process.kill()
            imports.append((name, process.returncode == 0))

    idle.provider.usual = answer
    jobs = {"tick": {"every": "1s", "message": "tick", "chat": "ticks"}}
    idle.configure(timestampPrefix="{at:%s.%f} ", jobs=jobs, contextTokens=2000)
    with ThreadPoolExecutor(len(ALL_APIS) + 2) as pool:
        workers = [*(pool.submit(through_gateway, api) for api in ALL_APIS), pool.submit(in_own_chats)]
        workers.append(pool.submit(import_and_be_killed))
        try:
            for _ in range(scale(8, 500)):
                with idle.spawn("serve") as daemon:
                    if chance.random() < 0.9:  # the others die while they start
                        daemon.stderr.readline()
                    time.sleep(chance.uniform(0, 0.4))
                    daemon.kill()
        finally:
            stop.set()
    [worker.result() for worker in workers]
    idle.cli("up")
    idle.cli("down")

    assert idle.column("PRAGMA integrity_check") == ["ok"]
    assert idle.sql("PRAGMA foreign_key_check") == []
    stored = Counter(idle.column("SELECT content FROM history"))
    assert len(acknowledged) > 10
    assert [words for words in acknowledged if (stored[words], stored[f"re {words}"]) != (1, 1)] == []
    assert [words for words in acknowledged if len(stamps[words]) != 1 or "" in stamps[words]] == []
    assert histories <= stored.keys()
    assert all(stored[name] == 2000 if finished else stored[name] in (0, 2000) for name, finished in imports)
    for name, _ in imports:
        assert len(idle.objects("history", "--search", f'"{name}"', "-n", "0")) == stored[name]
    runs = idle.column("SELECT due_at FROM runs")
    assert 0 < stored["tick"] <= len(runs) == len(set(runs))
    assert "running" not in idle.outcomes()
    print(f"{len(acknowledged)} acknowledged exchanges, {len(runs)} runs, {len(imports)} imports")
    print(f"{len(histories)} messages of brought histories")


MIGRATE = """
import sys
from clawmini import resources
files = [*resources.migration_files(), sys.argv[2]]
resources.migration_files = lambda: files
from clawmini.history.schema import migrate
print(flush=True)
migrate(sys.argv[1])
"""
STEP = """
CREATE TABLE later AS
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 300000) SELECT * FROM n;
DELETE FROM calls;
"""


def test_a_kill_during_a_migration_leaves_the_old_database_or_the_new(world, tmp_path, scale):
    world.send("hi")
    world.stop()
    (step := tmp_path / "9999_later.sql").write_text(STEP)
    path, chance = world.workspace.database, random.Random(2)
    with open(path, "rb") as file:
        original = file.read()
    for _ in range(scale(5, 50)):
        with subprocess.Popen([sys.executable, "-c", MIGRATE, path, step], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(chance.uniform(0, 0.12))
            process.kill()
        migrated = len(world.sql("SELECT 1 FROM _sqlite_migrations WHERE name = '9999_later'"))
        assert len(world.sql("SELECT 1 FROM sqlite_master WHERE name = 'later'")) == migrated
        assert (world.said(), world.outcomes()) == (["hi"], ["ok"] * (1 - migrated))
        assert world.column("PRAGMA integrity_check") == ["ok"]
        with open(path, "wb") as file:
            file.write(original)


@pytest.mark.skipif(sys.platform != "linux", reason="needs strace, which is for Linux")
@pytest.mark.parametrize("stream", [False, True])
def test_the_commit_comes_before_the_call_and_the_sync_before_the_replys_end(idle, tmp_path, stream):
    trace = tmp_path / "trace"
    options = [
        "-f",
        "-y",
        "-s",
        "5000",
        "-e",
        "trace=pwrite64,write,writev,sendto,sendmsg,fdatasync",
        "-o",
        trace,
    ]
    with subprocess.Popen(
        [need("strace", "strace"), *options, *idle.command("serve")], stderr=subprocess.PIPE
    ) as traced:
        traced.stderr.readline()
        idle.provider.will(say("the-answer"))
        Client(idle, stream=stream).post([user("the-question")])
        idle.cli("down")
    lines = trace.read_text().splitlines()

    def first(pattern, after=0):
        return next(at for at, line in enumerate(lines) if at >= after and re.search(pattern, line))

    assert first(r"history\.db-wal>.*the-question") < first(r"socket:.*the-question")
    sync = first(r"fdatasync\(.*history\.db-wal>", after=first(r"history\.db-wal>.*the-answer"))
    synced = first(rf"^{lines[sync].split()[0]} .*fdatasync.*= 0", after=sync)
    assert synced < first(r"socket:.*\[DONE\]" if stream else r"socket:.*the-answer")
