"""Other tools' history files, through `clawmini import`."""

import copy
import io
import json
import os
import random
import re
import signal
import tarfile
import time
import zipfile
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from hypothesis import given, settings
from hypothesis import strategies as st

from clawmini.core.transcripts import TranscriptImport
from clawmini.history import chats, importers, importing, schema
from clawmini.history.importers import streams
from clawmini.history.importers.records import Skipped
from clawmini.history.threads import zstd
from clawmini.history.transfer.appending import Writer
from clawmini.history.transfer.export import export_lines
from clawmini.history.transfer.reading import read_lines
from clawmini.history.transfer.staging import import_lines
from clawmini.stamps.moment import Zone
from clawmini.times import iso
from tests.support.client import Client, stamped, text, user
from tests.support.replies import say
from tests.support.transcripts import (
    ChatGPT,
    ClaudeCode,
    Codex,
    chatgpt_tree,
    claude_ai_export,
    every_format,
    exchange,
    opencode_export,
    places,
    thinking,
    tool_use,
)
from tests.support.world import until

CLAUDE = {"User-Agent": "claude-cli/2.1.358", "x-claude-code-session-id": "s1"}
CODEX = {"User-Agent": "codex_exec/0.177", "thread-id": "s1"}
TOKENS = (
    "SELECT input_tokens, cached_tokens, cache_write_tokens, output_tokens FROM calls WHERE outcome = 'ok'"
)


def on_saturday(clock, words):
    return stamped(clock, words, "2026-03-28")


def rows(world):
    return world.sql("SELECT role, content FROM history ORDER BY id")


def parents(world):
    query = "SELECT m.content, p.content FROM messages AS m JOIN messages AS p ON p.id = m.parent_id"
    return dict(world.sql(query))


def write_json(path, value, **options):
    path.write_text(json.dumps(value), **options)
    return path


def aged(path):
    os.utime(path, (0, 0))
    return path


# Claude Code


def test_claude_code_keeps_what_was_typed_and_counts_each_reply_once(idle, tmp_path):
    log, first, second = ClaudeCode(), tool_use(command="ls"), tool_use("Read")
    log.user([text("<ide_opened_file>a.py</ide_opened_file>"), text("Look around.")])
    log.block("msg_1", thinking("s" * 20), output_tokens=1)
    log.block("msg_1", first, output_tokens=1)
    called = log.block("msg_1", second, output_tokens=40)
    log.result(second, "the second")
    log.result(first, "the first", parentUuid=called)
    log.add("attachment", attachment={"type": "queued_command", "prompt": "And be quick."})
    log.add("attachment", attachment={"type": "queued_command", "prompt": "x", "commandMode": "task"})
    log.reply("Done.")
    log.reply("API Error", model="<synthetic>")
    log.user("<command-message>tidy</command-message>\n<command-name>/tidy</command-name>")
    log.user("Put it in order.", isMeta=True)
    before = log.user([text("[Request interrupted by user]")])
    log.add("system", subtype="compact_boundary", parentUuid=None, logicalParentUuid=before)
    log.user("A summary.", isCompactSummary=True)
    log.user("<task-notification>ended</task-notification>")
    log.user("Go on with the plan.", origin={"kind": "auto-continuation"})
    log.add(
        "attachment", attachment={"type": "queued_command", "prompt": "x", "origin": {"kind": "observer"}}
    )
    log.reply("Tidy.")
    log.records += [
        *log.records[:3],
        {"type": "ai-title", "aiTitle": "A look at the shed"},
        {"type": "novel"},
    ]

    done = idle.cli("import", log.save(tmp_path / "a.jsonl"))
    assert done.stdout == "Imported 7 message(s); 1 unknown record(s) were skipped\n"
    assert rows(idle) == [
        ("user", "Look around."),
        ("assistant", ""),
        ("tool", "the first\n\nthe second"),
        ("user", "And be quick."),
        ("assistant", "Done."),
        ("user", "/tidy"),
        ("assistant", "Tidy."),
    ]
    assert idle.column("SELECT parent_id FROM messages") == [None, 1, 2, 3, 4, 5, 6]
    assert idle.sql(TOKENS) == [(125, 100, 20, 40), (125, 100, 20, 7), (125, 100, 20, 7)]
    assert idle.sql("SELECT chat, client, project, local_time FROM history LIMIT 1") == [
        ("claude/a-look-at-the-shed", "claude", "/home/ada/shed", "2026-03-28 14:01:01")
    ]
    (total,) = idle.objects("stats", "--by", "model", "--since", "2026-01-01")
    assert (total["requests"], total["unpriced"]) == (3, 0)
    assert idle.column("SELECT cache_break IS NOT NULL FROM calls") == [0, 0, 1]
    assert idle.column("SELECT cache_write_1h_tokens FROM calls") == [15] * 3
    assert [found["content"] for found in idle.objects("history", "--search", "quick")] == ["And be quick."]


@pytest.mark.parametrize("agents", [(None, "a1"), ("a1", "a2"), ("", "")])
def test_replies_whose_lines_alternate_are_each_counted_once(idle, tmp_path, agents):
    logs = [ClaudeCode(agent=agent) for agent in agents]
    for number, log in enumerate(logs):
        log.common["isSidechain"] = agents[number] is not None  # early versions did not name a subagent
        log.user(f"Task {number}")
        for tokens, words in ((1, "One"), (5, "two"), (40, "three")):
            log.block(f"msg_{number}", text(words), output_tokens=tokens)
    logs[0].records = [record for pair in zip(*(log.records for log in logs), strict=True) for record in pair]
    idle.cli("import", logs[0].save(tmp_path / "a.jsonl"))
    assert list(map(sum, zip(*idle.sql(TOKENS), strict=True))) == [250, 200, 40, 80]
    if any(agents):
        assert (
            idle.column("SELECT content FROM history WHERE role = 'assistant'") == ["One\n\ntwo\n\nthree"] * 2
        )


def test_an_edit_is_a_branch_and_a_torn_line_is_named(idle, tmp_path):
    log = exchange(ClaudeCode())
    fork = log.last
    exchange(log, "Tea?")
    log.user("Coffee?", parentUuid=fork)
    log.reply("Lost.")
    log.records[-1] = json.dumps(log.records[-1])[:90]
    log.user("Well?")
    done = idle.cli("import", aged(log.save(tmp_path / "a.jsonl")))
    assert done.stderr.endswith("a.jsonl: skipped 1 line(s) of broken JSON: 6\n")
    assert [parents(idle)[words] for words in ("Tea?", "Coffee?", "Well?")] == [
        *["Re: Hello."] * 2,
        "Coffee?",
    ]
    assert idle.objects("stats", "--since", "2026-01-01")[0]["failed"] == 0


def test_a_first_message_that_was_typed_anew_replaces_the_old_one(idle, tmp_path):
    log = exchange(ClaudeCode(), "Tea?")
    log.last = None
    idle.cli("import", aged(exchange(log, "Coffee?").save(tmp_path / "a.jsonl")))
    assert [row["content"] for row in idle.objects("history")] == ["Coffee?", "Re: Coffee?"]


def test_clients_files_are_found_only_read_and_topped_up(idle, tmp_path):
    assert "Found no transcripts" in idle.cli("import").stdout
    assert "no transcripts in" in idle.fails("import", "claude")
    folder, log = tmp_path / ".claude/projects/-home-ada-shed", exchange(ClaudeCode())
    path = log.save(folder / "s1.jsonl")
    exchange(ClaudeCode(agent="a1"), "A task.").save(folder / "s1/subagents/agent-a1.jsonl")
    packed = exchange(Codex("s2"), "Codex?").save(tmp_path / ".codex/archived_sessions/rollout.jsonl.zst")
    packed.write_bytes(zstd.compress(packed.read_bytes()))
    before = path.stat()
    assert [line.split()[2:4] for line in idle.cli("import").stdout.splitlines()[1:]] == [
        ["claude", "2"],
        ["codex", "1"],
    ]

    assert idle.cli("import", "claude").stdout == "Imported 4 message(s)\n"
    assert idle.cli("import", "codex").stdout == "Imported 2 message(s)\n"
    assert idle.cli("import", "claude").stdout == "Imported 0 message(s); 2 file(s) had not changed\n"
    assert path.stat().st_ctime_ns == before.st_ctime_ns
    exchange(log).save(path)
    assert idle.cli("import", "claude").stdout.startswith(
        "Imported 2 message(s); 2 were there already; 1 file"
    )
    assert idle.said() == ["Hello.", "Codex?", "Hello."]
    assert idle.sql("SELECT session, parent_session FROM chats") == [
        ("s1/a1", "s1"),
        ("s1", None),
        ("s2", None),
    ]
    assert len(idle.sql(TOKENS)) == 4


def test_a_deleted_chat_takes_its_subagents_along_and_no_import_brings_them_back(idle, tmp_path):
    folder, log = tmp_path / "in", exchange(ClaudeCode(), "A secret.")
    log.save(folder / "s1.jsonl")
    exchange(ClaudeCode(agent="a1"), "Use the secret.").save(folder / "agent-a1.jsonl")
    exchange(ClaudeCode("s2"), "Another.").save(folder / "s2.jsonl")
    idle.cli("import", folder)
    assert "Deleted 2 chat(s)" in idle.cli("chats", "delete", "claude/a-secret", "--yes").stderr
    assert idle.cli("import", folder).stdout.startswith("Imported 0 ")

    log.now = datetime(2200, 1, 1, tzinfo=UTC)
    exchange(log, "Afterwards.").save(folder / "s1.jsonl")
    assert idle.cli("import", folder).stdout.startswith("Imported 2 message(s); 2 of deleted chats")
    assert idle.said() == ["Another.", "Afterwards."]
    assert not idle.sql("SELECT 1 FROM history WHERE chat || content LIKE '%secret%'")
    assert idle.cli("import", folder, "--deleted").stdout.startswith("Imported 4 message(s); 4 were there")


def test_a_turn_that_waits_hours_for_a_permission_loses_no_result(idle, tmp_path):
    log, first, second = ClaudeCode(), tool_use(), tool_use()
    log.now = datetime.now(UTC) - timedelta(hours=12)
    log.user("Go.")
    log.reply(first, second)
    log.result(first, "at once")
    path = log.save(tmp_path / "a.jsonl")
    os.utime(path, (0, path.stat().st_mtime - 12 * 3600))
    idle.cli("import", path)
    log.result(second, "next morning")
    log.reply("Done.")
    idle.cli("import", log.save(path))
    assert ("tool", "at once\n\nnext morning") in rows(idle)


def test_an_old_unanswered_turn_in_a_fresh_copy_is_imported(idle, tmp_path):
    (log := ClaudeCode()).user("Never answered.")
    idle.cli("import", log.save(tmp_path / "a.jsonl"))
    assert idle.said() == ["Never answered."]


def test_a_tool_call_does_not_decide_the_format(idle, tmp_path):
    call, log = tool_use(type="session_meta", mapping={}, chat_messages=[], parentUuid=None), ClaudeCode()
    log.user("In a terminal.")
    log.reply(call)
    aged(log.save(tmp_path / "in/a.jsonl"))
    said = [{"sender": "human", "text": "On the web."}, {"sender": "assistant", "content": [call]}]
    write_json(tmp_path / "in/b.json", [{"uuid": "c", "chat_messages": said}])
    idle.cli("import", tmp_path / "in")
    assert idle.said() == ["In a terminal.", "On the web."]


def test_codex_records_that_share_a_number_all_survive_an_export(idle, new_world, tmp_path):
    log, other = exchange(exchange(Codex(), "One."), "Two."), new_world()
    log.records = [record | {"ordinal": 0} for record in log.records]
    idle.cli("import", log.save(tmp_path / "a.jsonl"))
    other.cli("import", "-", input=idle.cli("export").stdout)
    assert other.said() == ["One.", "Two."]


def test_a_turn_that_is_under_way_waits_for_the_next_import(idle, tmp_path):
    log = ClaudeCode()
    log.now = datetime.now(UTC)
    log.user("Hello.")
    log.block("msg_1", text("Let me"), stop=None)
    assert "left for the next import" in idle.cli("import", log.save(tmp_path / "a.jsonl")).stdout
    log.block("msg_1", text("see."), stop=None)
    assert rows(idle) == []
    idle.cli("import", aged(log.save(tmp_path / "a.jsonl")))
    assert rows(idle) == [("user", "Hello."), ("assistant", "Let me\n\nsee.")]


def test_a_forked_session_shares_what_it_copied(idle, tmp_path):
    log = exchange(ClaudeCode())
    fork = copy.deepcopy(log)
    fork.session, fork.records = "s2", [record | {"sessionId": "s2"} for record in log.records]
    exchange(log, "yes").save(tmp_path / "in/a.jsonl")
    fork.tick(hours=1)
    exchange(fork, "yes").save(tmp_path / "in/b.jsonl")
    exchange(ClaudeCode("s3")).save(tmp_path / "in/c.jsonl")
    assert idle.cli("import", tmp_path / "in").stdout == "Imported 8 message(s); 2 were there already\n"
    assert len(idle.sql(TOKENS)) == 4
    assert len(idle.objects("history", "--chat", "claude/yes")) == 4


def test_a_long_chain_of_forks_doubles_nothing(idle, tmp_path):
    log = ClaudeCode()
    for number in range(30):
        log.session = f"fork{number}"
        log.records = [record | {"sessionId": log.session} for record in log.records]
        exchange(log, f"question {number}").save(tmp_path / f"in/{number:02}.jsonl")
    assert idle.cli("import", tmp_path / "in").stdout.startswith("Imported 60 message(s);")
    assert len(idle.sql(TOKENS)) == 30


def test_a_resumed_claude_code_session_goes_on_with_its_times_where_signatures_allow(world, tmp_path):
    log, client, calls = ClaudeCode(), Client(world, "claude", CLAUDE), [tool_use(), tool_use()]
    log.user("Signed.")
    client.history = [user("Signed."), log.reply(thinking("s" * 20), "Yes.")]
    log.user("yes")
    client.history += [user([text("<system-reminder>x</system-reminder>"), text("yes")]), log.reply(*calls)]
    results = [log.result(call, "ok") for call in reversed(calls)]
    client.history += [user(results[::-1]), log.reply("Done.")]
    log.user("yes")
    client.history += [user("yes"), log.reply("Done.")]
    log.user(command := "<bash-input>ls</bash-input>")
    world.cli("import", aged(log.save(tmp_path / "a.jsonl")))

    sent = client.say([text(f"{command}\n"), text("I am back.")])
    assert sent == [
        "Signed.",
        f"<system-reminder>x</system-reminder>|{on_saturday('14:02', 'yes')}",
        on_saturday("14:03", "yes"),
        f"{on_saturday('14:04', command)}\n|{stamped('09:07', 'I am back.')}",
    ]
    world.restart()
    assert client.say("Again.")[:4] == sent
    assert world.said() == ["Signed.", "yes", "yes", "!ls", "I am back.", "Again."]
    assert world.sql("SELECT count(*), count(DISTINCT chat_id) FROM messages WHERE kind = 'message'") == [
        (13, 1)
    ]
    assert world.column("SELECT count(cache_break) FROM calls") == [0]


@pytest.mark.parametrize("headers", [CLAUDE, {}], ids=["with its session", "without"])
def test_what_the_gateway_recorded_is_not_doubled(world, tmp_path, headers):
    log, client = ClaudeCode(at="2026-03-30 09:06"), Client(world, "claude", headers)

    def turn(content=None):
        client.say(content)
        for block in client.history[-1]["content"]:
            log.block(f"msg_{len(client.history)}", block)
        world.later(minutes=1)

    world.provider.will(say(calls=[("Bash", {})]), say("Done."), say("Done."))
    log.user("yes")
    turn("yes")
    result = log.result(client.history[-1]["content"][0], "ok")
    turn(user([result | {"content": "ok\n\n<system-reminder>more</system-reminder>"}]))
    log.user("yes")
    turn("yes")
    log.tick(hours=1)
    log.user("yes")  # and it went on without the gateway
    log.reply("Done.")
    assert world.cli("import", log.save(tmp_path / "a.jsonl")).stdout == (
        "Imported 2 message(s); 6 were there already\n"
    )
    assert world.said() == ["yes"] * 3
    assert world.column("SELECT input_tokens FROM calls") == [10, 10, 10, 125]
    assert world.cli("import", log.save(tmp_path / "a.jsonl")).stdout.startswith("Imported 0 ")


def test_replies_that_the_gateway_saw_only_as_history_gain_their_usage(world, tmp_path):
    log, client = ClaudeCode(), Client(world, "claude", CLAUDE)
    log.user("Before.")
    client.history = [user("Before."), log.reply("Quite.")]
    client.say("Through the gateway.")
    for _ in range(2):
        assert world.cli("import", log.save(tmp_path / "a.jsonl")).stdout.startswith("Imported 0 ")
        assert world.column("SELECT input_tokens FROM calls") == [10, 125]


# Codex and opencode


def test_codex_is_imported_and_goes_on(world, tmp_path):
    log, client = Codex(), Client(world, "openai-responses", CODEX)
    log.message("developer", "Be brief.")
    log.message("user", context := "<environment_context></environment_context>")
    log.user(
        asked := "# Context from my IDE setup:\n\n## Active file: a.py\n\n## My request for Codex:\nFix it."
    )
    log.call("it ran")
    log.reply("Fixed.")
    exchange(log, "Thanks.")
    world.cli("import", log.save(tmp_path / "a.jsonl"))
    assert [content for _, content in rows(world)] == [
        "Fix it.",
        "",
        "it ran",
        "Fixed.",
        "Thanks.",
        "Re: Thanks.",
    ]
    assert world.sql(TOKENS) == [(100, 60, None, 7)] * 3
    client.history = log.items
    assert client.say("Back.") == [
        context,
        on_saturday("14:01", asked),
        on_saturday("14:02", "Thanks."),
        stamped("09:07", "Back."),
    ]
    assert world.sql("SELECT count(*), count(DISTINCT chat_id) FROM messages WHERE kind = 'message'") == [
        (8, 1)
    ]


@pytest.mark.parametrize("has_parent", [True, False])
def test_a_codex_forks_copy_never_gets_the_forks_time(idle, tmp_path, has_parent):
    parent, fork = exchange(Codex()), Codex("s2", at="2026-03-29 10:00", meta={"forked_from_id": "s1"})
    for record in parent.records:
        fork.add(record["type"], record["payload"])
    fork.total = parent.total
    exchange(fork).save(tmp_path / "in/b.jsonl")
    if has_parent:
        parent.save(tmp_path / "in/a.jsonl")
    idle.cli("import", tmp_path / "in")
    times = ["2026-03-28 14:01:00"] * has_parent + ["2026-03-29 10:01:00"]
    assert idle.column("SELECT local_time FROM history WHERE role = 'user'") == times
    assert len(idle.sql(TOKENS)) == len(times)


def test_a_codex_fork_that_only_points_into_its_parent_goes_on_from_there(world, tmp_path):
    parent, client = exchange(Codex()), Client(world, "openai-responses", CODEX | {"thread-id": "s2"})
    meta = {"forked_from_id": "s1", "forked_from_ordinal_exclusive": len(parent.records)}
    fork = exchange(
        Codex("s2", at="2026-03-28 15:00", meta=meta | {"history_base": {"thread_id": "s1"}}), "Fork."
    )
    client.history = parent.items + fork.items
    for log in (exchange(parent, "Not in the fork."), fork):
        log.records = [record | {"ordinal": number} for number, record in enumerate(log.records)]
        log.save(tmp_path / f"in/{log.session}.jsonl")
    world.cli("import", tmp_path / "in")
    assert client.say("Back.")[:2] == [on_saturday("14:01", "Hello."), on_saturday("15:01", "Fork.")]
    assert world.said() == ["Hello.", "Not in the fork.", "Fork.", "Back."]


def test_a_codex_compaction_is_a_side_call(idle, tmp_path):
    log = exchange(Codex())
    log.reply("A summary.")
    log.add(
        "compacted", {"message": "Another language model...\nA summary.", "replacement_history": log.items[:]}
    )
    for _ in range(2):
        idle.cli("import", exchange(log).save(tmp_path / "a.jsonl"))
    assert idle.said("assistant") == ["Re: Hello."] * 3
    assert idle.sql("SELECT side, cache_break IS NOT NULL FROM calls") == [(0, 0), (1, 0), (0, 1), (0, 0)]


def test_opencode_messages_that_share_an_id_all_survive_an_export(idle, new_world, tmp_path):
    export = opencode_export()
    for message in export["messages"]:
        message["info"] = message["info"] | {"id": "same"}
    report = idle.cli("import", write_json(tmp_path / "a.json", export)).stdout
    assert new_world().cli("import", "-", input=idle.cli("export").stdout).stdout == report


def test_opencode_is_imported_and_goes_on(world, tmp_path):
    world.cli("import", "-", input=json.dumps(opencode_export(), indent=2))
    assert rows(world) == [
        ("user", "Read it."),
        ("assistant", ""),
        ("tool", "a kettle"),
        ("assistant", "A kettle."),
    ]
    assert world.sql(TOKENS) == [(14, 4, 0, 5)] * 2
    client = Client(world, headers={"User-Agent": "opencode/1.19", "x-session-id": "ses_1"})
    call = {"id": "call_0", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    client.history = [
        user("Read it."),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_0", "content": "a kettle"},
        {"role": "assistant", "content": "A kettle."},
    ]
    assert client.say("Back.") == [on_saturday("14:01", "Read it."), stamped("09:07", "Back.")]
    assert world.sql("SELECT chat, count(*) FROM history GROUP BY chat") == [("opencode/the-kettle", 6)]


# ChatGPT and Claude.ai


def test_chatgpt_keeps_branches_and_a_later_export_adds_what_is_new(idle, tmp_path):
    tree, path = chatgpt_tree(), tmp_path / "export.zip"
    for report in ("5 message(s)", "1 message(s); 5 were there already"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("conversations-000.json", json.dumps([tree.conversation]))
            archive.writestr("../../user.json", '{"id": "ada"}')
        assert idle.cli("import", path).stdout == f"Imported {report}; 1 file(s) hold no conversation\n"
        tree.add("user", "Sure?")
    asked = "Which is this? \ufffd"
    assert parents(idle) == {"": asked, "brown": "", "Coffee.": "brown", "Tea.": asked, "Sure?": "Tea."}
    assert idle.sql("SELECT chat, content, local_time FROM history WHERE role = 'user'") == [
        ("chatgpt/tea-or-coffee", asked, None),
        ("chatgpt/tea-or-coffee", "Sure?", "2026-03-28 14:08:00"),
    ]
    assert idle.objects("history", "--since", "2026-03-29") == []
    assert idle.column("SELECT tool_calls ->> '$[0].name' FROM messages WHERE tool_calls NOT NULL") == [
        "python"
    ]
    assert idle.column("SELECT DISTINCT model FROM calls") == ["gpt-4o"]
    assert not list(tmp_path.parent.glob("user.json"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_claude_ai(idle, tmp_path, encoding):
    idle.cli("import", write_json(tmp_path / "conversations.json", claude_ai_export(), encoding=encoding))
    asked = "Pasted.\n\nSum it up."
    assert parents(idle) == {"Looking.": asked, "Found.": "Looking.", "Here.": "Found.", "Again.": asked}
    assert [role for role, _ in rows(idle)] == ["user", "assistant", "tool", "assistant", "assistant"]
    assert idle.column("SELECT DISTINCT local_time FROM history") == ["2026-03-28 14:01:00"]


@settings(max_examples=150)
@given(
    st.lists(st.text('ud8\\"[{],é😀\ud83d\ude00 ') | st.floats(allow_nan=False) | st.none(), min_size=1),
    st.integers(1, 20),
    st.booleans(),
)
def test_a_document_reads_the_same_wherever_its_chunks_end(texts, size, escaped):
    document = json.dumps(texts, ensure_ascii=escaped).encode(errors="backslashreplace")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "_CHUNK", size)
        assert list(streams.items(io.BytesIO(document))) == json.loads(document)


def test_each_imported_call_shows_its_conversation(world, tmp_path):
    log, call, tree = ClaudeCode(), tool_use(), ChatGPT("c1")
    log.user("Look.")
    log.reply(call)
    log.user([{"type": "tool_result", "tool_use_id": call["id"], "content": "Seen."}, text("And stop.")])
    log.reply("Stopped.")
    for role, words in zip(["user", "assistant"] * 2, ("One.", "Two.", "Three.", "Four."), strict=True):
        tree.add(role, words)
    world.cli("import", log.save(tmp_path / "a.jsonl"))
    world.cli("import", write_json(tmp_path / "b.json", [tree.conversation]))
    seen = [world.http(f"-/seen?call={one}").body.decode() for one in world.column("SELECT id FROM calls")]
    assert [list(dict.fromkeys(re.findall(r"[A-Z][a-z ]+\.", one))) for one in seen] == [
        ["Look."],
        ["Look.", "Seen.", "And stop."],
        ["One."],
        ["One.", "Two.", "Three."],
    ]


# Bad input


def test_an_unknown_file_gets_one_line_with_the_formats(idle, tmp_path):
    for content in ("notes", '{"messages": [{"role": "user", "content": "x"}]}', "[1, 2]", "\0\1\2"):
        (tmp_path / "file").write_text(content)
        error = idle.fails("import", tmp_path / "file")
        assert all(name in error for name in ("Claude Code", "Codex", "opencode", "ChatGPT", "Claude.ai"))
    assert idle.fails("import", tmp_path / "gone").endswith("gone: No such file or directory")
    assert "opencode export" in idle.fails("import", "opencode")


@pytest.mark.parametrize("kind", ["zip", tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_an_archive_is_never_read_as_one_transcript(idle, tmp_path, kind):
    log, path = exchange(ClaudeCode()).save(tmp_path / "a.jsonl"), tmp_path / "archive"
    with zipfile.ZipFile(path, "w") if kind == "zip" else tarfile.open(path, "w", format=kind) as archive:
        (archive.write if kind == "zip" else archive.add)(log)
    with open(path, "rb") as file, idle.spawn("import", "-", stdin=file) as process:
        assert "unpack it" in process.communicate()[1]
    assert (process.returncode, idle.said()) == (1, [])


def test_a_failure_to_take_the_lock_is_told_as_it_is(idle, tmp_path):
    idle.cli("import", exchange(ClaudeCode()).save(tmp_path / "a.jsonl"))
    os.remove(lock := f"{idle.workspace.database}.import.lock")
    os.mkdir(lock)
    assert "Is a directory" in idle.fails("import", exchange(ClaudeCode("s2")).save(tmp_path / "b.jsonl"))


def test_a_bad_file_changes_nothing_and_does_not_stop_the_others(idle, tmp_path):
    folder, conversations = tmp_path / "in", []
    exchange(ClaudeCode()).save(folder / "z.jsonl")
    for number in range(800):  # enough that some are written before the fault is found
        (tree := ChatGPT(f"c{number}")).add("user", "lost " * 100)
        tree.add("assistant", "lost")
        conversations.append(tree.conversation)
    (folder / "cut.json").write_text(json.dumps(conversations)[:-9])
    (folder / "deep.json").write_text('[{"mapping": ' + "[" * 500_000)
    (folder / "cut.zip").write_bytes(b"PK\3\4 and no more")
    (folder / "cut.jsonl.zst").write_bytes(zstd.compress((folder / "z.jsonl").read_bytes())[:-9])
    (folder / "bomb.jsonl.zst").write_bytes(zstd.compress(b'{"parentUuid": null}\n' + b" " * 2**27))
    with zipfile.ZipFile(folder / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", b" " * 2**27)
    done = idle.cli("import", folder, status=1)
    assert done.stdout == "Imported 2 message(s); 6 file(s) were not imported\n"
    errors = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    causes = ["unpacks to more", "unpacks to more", "cut short", "damaged", "damaged", "nested deeper"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))
    assert idle.sql("SELECT (SELECT count(*) FROM messages), count(*) FROM chats") == [(2, 1)]
    assert idle.sql("SELECT 1 FROM search('lost')") == []


def test_files_that_share_a_batch_see_each_other_and_outlast_a_bad_one(idle, tmp_path):
    folder, log = tmp_path / "in", ClaudeCode()
    exchange(log, "first").save(folder / "a.jsonl")
    exchange(log, "second").save(folder / "b.jsonl")
    trees = [ChatGPT(f"c{n}", title=title) for n, title in enumerate(["Tea 4", "Tea", "Tea", "Lost", "Lost"])]
    for tree in trees:
        tree.add("user", tree.conversation["title"])
    write_json(folder / "c.json", [tree.conversation for tree in trees[:3]])
    (folder / "d.json").write_text(json.dumps([tree.conversation for tree in trees[3:]])[:-9])
    assert idle.cli("import", folder, status=1).stdout.startswith("Imported 7 message(s); 2 were there")
    assert idle.column("SELECT content FROM history WHERE role = 'user' ORDER BY id") == [
        "first", "second", "Tea 4", "Tea", "Tea",
    ]  # fmt: skip
    names = idle.column("SELECT name FROM chats ORDER BY id")
    assert re.fullmatch(r"claude/first chatgpt/tea-4 chatgpt/tea chatgpt/tea-[5-9]", " ".join(names))
    assert "3 file(s) had not changed" in idle.cli("import", folder, status=1).stdout


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_ends_an_import_quietly_and_the_next_one_is_whole(idle, tmp_path, presses):
    log = ClaudeCode()
    for number in range(5000):
        exchange(log, f"imported {number}")
    path = log.save(tmp_path / "a.jsonl")
    idle.cli("chats")
    with idle.spawn(
        "import", path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        until(lambda: idle.sql("SELECT 1 FROM messages LIMIT 1"))
        for _ in range(presses):
            process.send_signal(signal.SIGINT)
            time.sleep(0.002)
        assert "rror" not in process.communicate()[1]
    assert len(idle.said()) in (0, 5000)
    idle.cli("import", path)
    assert len(idle.objects("history", "--search", "imported", "-n", "0")) == 10_000


def test_a_long_transcript_is_hidden_until_whole_while_the_daemon_serves(world, tmp_path):
    log = ClaudeCode()
    for number in range(3000):
        exchange(log, f"imported {number}")
    path = log.save(tmp_path / "a.jsonl")
    with world.spawn("import", path) as process:
        until(lambda: world.sql("SELECT 1 FROM messages LIMIT 1"))
        process.kill()
    assert (world.said(), world.objects("history", "--search", "imported")) == ([], [])
    sent = 0
    with world.spawn("import", path) as process:
        while process.poll() is None:
            assert not world.send("meanwhile", chat=f"c{(sent := sent + 1)}").error
            assert len(world.said()) - sent in (0, 3000)
    assert len(world.objects("history", "--search", "imported", "-n", "0")) == 6000
    assert len(world.objects("history", "--search", "meanwhile", "-n", "0")) == sent
    assert world.sql("SELECT 1 FROM importing") == []


@time_machine.travel(datetime(2026, 3, 30, tzinfo=UTC), tick=False)
def test_an_import_takes_short_steps_only_while_the_daemon_is_serving(idle):
    with schema.opened(idle.workspace.database, write=True) as db:
        steps, alone, shared = importing.Steps(db), [], []
        steps.run(range(1000), alone.append)
        chats.touch(db, chats.create(db, "meanwhile"), iso(datetime.now(UTC)))
        steps.run(range(1000), shared.append, lambda ids: [10**6 * (n == 500) for n in ids])
    assert alone == [range(1000)]
    assert [n for ids in shared for n in ids] == list(range(1000))
    assert max(map(len, shared)) < 150
    assert range(500, 501) in shared


@pytest.mark.parametrize("number", range(5))
def test_any_value_anywhere_in_a_file_imports_to_a_history_that_exports(tmp_path, number):
    lines, chance = every_format()[number], random.Random(number)
    odd = [None, "", "\ud83d", "user", -1, 1e300, 2**62, True, [], [None], ["x"], {}, {"type": []}]
    with (
        schema.opened(path := str(tmp_path / "a.db"), write=True) as db,
        schema.opened(other := str(tmp_path / "b.db"), write=True) as second,
    ):
        for run, (holder, key) in enumerate(list(places(lines))):
            good, holder[key] = holder[key], chance.choice(odd)
            content = re.sub(
                r'"(s1|c1|ses_1)"', f'"session-{run}"', "\n".join(map(json.dumps, lines))
            ).encode()
            holder[key] = good
            if reader := importers.reader_for(content):
                with Writer(path) as writer:
                    job = TranscriptImport(db, writer, Zone("UTC", UTC), datetime.now(UTC), is_live=False)
                    job.run(reader(io.BytesIO(content), Skipped()))
        export = io.BytesIO("\n".join(export_lines(db, None)).encode())
        (count,) = db.execute("SELECT count(*) FROM history").fetchone()
        assert import_lines(second, other, read_lines(export), None, lambda _: None).added == count > 20
