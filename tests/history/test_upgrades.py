"""A database of each released format opens whole, and its conversations go on with the same stamps.

The files in `released/` never change. Before a release with a new migration, add its samples with:
python -m tests.history.test_upgrades
"""

import gzip
import hashlib
import inspect
import json
import tempfile
from pathlib import Path

import pytest

from clawmini.history import format1
from clawmini.resources import migration_files
from tests.support.client import Client, system, text
from tests.support.provider import Provider, refuse
from tests.support.replies import say
from tests.support.world import APIS, World

RELEASED = Path(__file__).parent / "released"
SETTINGS = {"timestampPrefix": "[{date} {time} {zone} {elapsed}] ", "systemPrompt": "Be brief."}


def checksums():
    return {
        Path(name).name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in migration_files()
    }


def go_on(world, histories):
    """What the provider gets when each conversation takes another turn."""
    world.at("2026-11-02 10:00").provider.requests.clear()
    for api, history in histories.items():
        world.send("And now?", chat=api, model=f"{api}/m")
        client = Client(world, api)
        client.history = list(history)
        client.say("And now?")
    return [request.messages for request in world.provider.requests]


@pytest.mark.parametrize("notes", sorted(RELEASED.glob("*.json")), ids=lambda path: path.stem)
def test_a_released_database_opens_whole_and_goes_on_with_the_same_stamps(idle, notes):
    then = json.loads(notes.read_text())
    assert then["migrations"].items() <= checksums().items(), "a released migration was changed"
    Path(idle.workspace.database).write_bytes(gzip.decompress(notes.with_suffix(".db.gz").read_bytes()))
    idle.configure(**SETTINGS).at("2026-11-02 10:00").start()
    columns = len(then["history"][0])
    assert [list(row[:columns]) for row in idle.sql("SELECT * FROM history ORDER BY id")] == then["history"]
    assert len(idle.objects("history", "--search", "cafe")) == 2 * len(APIS)
    assert [job["detail"] for job in idle.objects("jobs")] == ["far off"]
    assert go_on(idle, then["histories"]) == then["requests"]


@pytest.mark.parametrize("export", sorted(RELEASED.glob("*.jsonl.gz")), ids=lambda path: path.name)
def test_a_released_export_imports_whole_and_goes_on_with_the_same_stamps(idle, export):
    then = json.loads((RELEASED / export.name.replace(".jsonl.gz", ".json")).read_text())
    idle.cli("import", "-", input=gzip.decompress(export.read_bytes()).decode())
    idle.configure(**SETTINGS).at("2026-11-02 10:00").start()
    less_ids = [list(row[1:]) for row in idle.sql("SELECT * FROM history")]
    assert sorted(less_ids, key=repr) == sorted((row[1:] for row in then["history"]), key=repr)
    assert go_on(idle, then["histories"]) == then["requests"]


@pytest.mark.parametrize("source", ["history.db.gz", "export.jsonl.gz"])
def test_clients_conversations_of_format_1_go_on_with_the_same_bytes(idle, source):
    """Each of `requests.jsonl` goes on from the sample, and has what 0.1.0 then sent for it."""
    sample = gzip.decompress((RELEASED / "clients-1" / source).read_bytes())
    if source == "history.db.gz":
        Path(idle.workspace.database).write_bytes(sample)
    else:
        idle.cli("import", "-", input=sample.decode())
    idle.at("2026-03-30 12:00").start()
    chats = idle.column("SELECT count(*) FROM chats")
    for then in map(json.loads, (RELEASED / "clients-1/requests.jsonl").read_text().splitlines()):
        idle.http(then["path"], then["body"], then["headers"])
        weekday = "NEXT\\n\\n<system-reminder>Today is Monday.</system-reminder>"
        assert idle.provider.last.body.decode().replace(weekday, "NEXT") == then["sent"]
    assert idle.column("SELECT count(*) FROM chats") == chats
    old = json.loads(idle.http("-/seen?call=1").body)
    assert (old["exact"], old["messages"][1]["pieces"][0]) == (False, ["stamp", "[2026-03-30 09:07 EDT] "])


def test_the_rule_that_upgrades_format_1_is_the_released_one():
    """Before changing this rule for new messages, copy it as it is into `history/format1.py`."""
    rule = inspect.getmodule(format1.tells_its_time)
    source = [inspect.getsource(function) for function in (rule.tells_its_time, rule._is_near)]
    source += [pattern.pattern for pattern in (rule._ENVELOPE, rule._STAMP, rule._CLOSING, rule._DATE)]
    assert hashlib.sha256(repr((source, rule._ENDS)).encode()).hexdigest()[:16] == "23f8f1716cb6c631"


def write_sample(world):
    histories = {}
    for api in APIS:
        client = Client(world.configure(timezone="America/New_York").at("2026-11-01 01:30"), api)
        client.history = [system("Code well.")] * (api != "claude")
        world.provider.will(
            say("Hm.", calls=[("current_time", {})], signature="s1"), say("ok"), refuse(400, "no")
        )
        for words in ("Café?", "Refused", "a\ud83d"):
            world.send(words, chat=api, model=f"{api}/m")
        world.provider.will(say("Looking.", calls=[("read", {})], signature="s2"))
        client.say("Café?")
        client.say(client.tool_result("contents"))
        world.configure(timezone="Asia/Kolkata").later(hours=1)
        client.say([{"type": "image", "source": {"data": "AAAA"}}, text("yes")])
        histories[api] = client.history
    world.cli("remind", "2099-01-01", "far off")
    world.configure(timezone="America/New_York")
    return histories


if __name__ == "__main__":
    stem = RELEASED / f"format-{len(migration_files())}"
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider() as provider,
        World(Path(folder), provider) as world,
    ):
        histories = write_sample(world.configure(**SETTINGS).start())
        export = gzip.compress(world.cli("export").stdout.encode())
        world.cli("backup", copy := Path(folder) / "copy.db")
        notes = {"migrations": checksums(), "history": world.sql("SELECT * FROM history ORDER BY id")}
        notes |= {"histories": histories, "requests": go_on(world, histories)}
        with stem.with_suffix(".db.gz").open("xb") as file:
            file.write(gzip.compress(copy.read_bytes()))
        stem.with_suffix(".jsonl.gz").write_bytes(export)
        stem.with_suffix(".json").write_text(json.dumps(notes, indent=1) + "\n")
