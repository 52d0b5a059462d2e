"""What the daemon keeps of a chat between turns must change no byte of a request."""

import json

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from clawmini.chats import assembly
from clawmini.core import core
from clawmini.history import messages
from tests.history.test_merging import exported, take_in
from tests.support.provider import refuse
from tests.support.replies import say
from tests.support.world import APIS

STEPS = [
    *("say", "say", "say", "think", "think", "tool", "fail", "fail after a tool", "refuse", "too long"),
    *("other model", "style", "delete a row", "mark", "cut", "import"),
]


def take_step(world, step, number, export):
    """Does something to a chat or to its next turn, and takes that turn."""
    reply, model = say(f"reply {number}", id=f"r{number}"), None
    call = say(calls=[("current_time", {})], id=f"c{number}", signature=f"c{number}")
    ids = world.column("SELECT id FROM history WHERE role = 'user' ORDER BY id")
    some_id = ids[number % len(ids)]
    answers = {
        "think": [say("thought", signature=f"s{number}", id=f"r{number}")],
        "tool": [call, reply],
        "fail": [refuse(404, "gone")],
        "fail after a tool": [call, refuse(404, "gone")],
        "refuse": [refuse(400, "flagged")],
        "too long": [refuse(400, "prompt is too long"), reply],
    }
    match step:
        case "other model":
            model = f"{APIS[number % 3]}/other"
        case "style":
            world.configure(timestampPrefix=("weekday", True)[number % 2])
        case "delete a row":
            world.sql("DELETE FROM messages WHERE id = ?", some_id)
        case "mark" | "cut":
            world.sql("INSERT OR IGNORE INTO marks VALUES (?, ?)", some_id, step.replace("mark", "refused"))
        case "import":
            take_in(world, export)
    world.provider.script.clear()
    world.provider.will(*answers.get(step, [reply]))
    world.later(minutes=7)
    world.send(f"message {number}", model=model)


@settings(max_examples=12, phases=[Phase.generate])
@given(st.sampled_from(APIS), st.lists(st.sampled_from(STEPS), min_size=8, max_size=14))
def test_the_same_bytes_are_sent_with_and_without_restarts(new_world, monkeypatch, api, steps):
    monkeypatch.setattr(assembly, "_STEP", 3)
    options = {"model": f"{api}/m", "systemPrompt": "Be brief."}
    with new_world().configure(**options).at("2026-03-30 09:00").start() as other:
        other.provider.script.clear()
        for words in ("one", "two", "three"):
            other.send(words)
        start = exported(other)
        other.at("2026-03-30 09:20").send("meanwhile, on another machine")
        later = exported(other)
    sent = {}
    for restarts in (False, True):
        monkeypatch.setattr(core, "_STEP", 1 if restarts else 1000)  # with and without versions made ahead
        with new_world().configure(**options).at("2026-03-30 09:07") as world:
            take_in(world, start)
            world.start().provider.requests.clear()
            for number, step in enumerate(steps):
                take_step(world, step, number, later)
                if restarts:
                    world.restart()
            calls = world.sql("SELECT layout, versions, length, cache_break FROM calls ORDER BY id")
            sent[restarts] = [request.body for request in world.provider.requests], calls
    assert sent[False] == sent[True]


def test_a_turn_reads_only_the_newest_messages(world, monkeypatch):
    rows = [{"role": ("user", "agent")[number % 2], "content": f"m{number}"} for number in range(500)]
    world.cli("import", "-", "--chat", "default", input="\n".join(map(json.dumps, rows)))
    world.send("one")
    read, message_of = [], messages.message_of
    monkeypatch.setattr(messages, "message_of", lambda row: read.append(row["content"]) or message_of(row))
    world.send("two")
    assert (len(world.provider.last.messages), sorted(read)) == (503, ["one", "reply 1", "two"])


def test_a_chat_that_was_deleted_starts_afresh(world):
    world.send("a secret")
    world.cli("chats", "delete", "default", "--yes")
    world.send("hello")
    assert len(world.provider.last.messages) == 1


@pytest.mark.parametrize("merged", [None, 1])
def test_the_rows_of_an_import_are_sent_only_once_it_is_whole(world, merged):
    def sent(words):
        world.later(minutes=1)
        world.send(words)
        return "".join(text[-1] for text in world.provider.last.texts)

    assert (sent("a"), sent("b")) == ("a", "ab")
    world.sql("UPDATE chats SET merged = ?", merged)
    world.sql("INSERT INTO importing SELECT id, id + 1, 0, 0 FROM messages WHERE content = 'b'")
    assert (sent("c"), sent("d")) == ("ac", "acd")
    world.sql("DELETE FROM importing")
    assert sent("e") == "abcde"
    world.sql("DELETE FROM messages WHERE content = 'c'")
    assert sent("f") == "abdef"
