import asyncio
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from clawmini.chats import failures, turn
from clawmini.chats.service import Submission
from tests.support.client import extends, stamped
from tests.support.provider import Pause, Raw, refuse
from tests.support.replies import say
from tests.support.world import until


def test_requests_only_grow_across_tool_rounds_midnight_and_a_restart(world, api):
    world.configure(model=f"{api}/m", systemPrompt="Be brief.").at("2026-03-30 23:58")
    for text in ("one", "two", "three"):
        world.provider.will(say("Looking.", calls=[("current_time", {})]), say("Done."))
        assert world.send(text) == "Looking.Done."
        world.later(minutes=1)
        world.restart()
    assert all(extends(*pair) for pair in pairwise(world.provider.requests))
    assert world.provider.last.texts == [
        stamped("23:58", "one"),
        stamped("23:59", "two"),
        stamped("00:00", "three", "2026-03-31"),
    ]
    assert world.said() == ["one", "two", "three"]
    assert world.column("SELECT DISTINCT cache_break FROM calls") == [None]


def test_a_flight_changes_only_new_stamps(world):
    world.send("in New York")
    world.configure(timezone="Asia/Tokyo").send("in Tokyo")
    assert world.provider.last.texts == [stamped("09:07", "in New York"), "[2026-03-30 22:07 GMT+9] in Tokyo"]
    assert world.sql("SELECT created_at, local_time, timezone FROM history WHERE role = 'user'") == [
        ("2026-03-30T13:07:00.000Z", "2026-03-30 09:07:00", "America/New_York"),
        ("2026-03-30T13:07:00.000Z", "2026-03-30 22:07:00", "Asia/Tokyo"),
    ]


def test_messages_carry_no_field_of_ours_and_each_call_is_recorded(world, api):
    world.configure(model=f"{api}/m").send("one")
    world.send("two")
    assert {key for message in world.provider.last.messages for key in message} <= {"role", "content", "type"}
    assert ("cache_control" in world.provider.last.json) == (api == "claude")
    columns = (
        "model, style, outcome, input_tokens, cached_tokens, output_tokens, first_token_ms <= duration_ms"
    )
    assert world.sql(f"SELECT {columns} FROM calls") == [("m", "default", "ok", 10, 4, 3, 1)] * 2


def test_preview_is_the_start_of_the_next_request(world, api):
    world.configure(model=f"{api}/m", systemPrompt="Be brief.").send("one")
    previewed = world.cli("preview", "--json").stdout.rstrip().removesuffix("]}")
    plain = world.cli("preview").stdout
    world.send("two")
    assert world.provider.last.body.decode().startswith(previewed)
    assert plain == f"system: Be brief.\nuser: {stamped('09:07', 'one')}\nassistant: reply 1\n"


@pytest.mark.parametrize(
    ("pieces", "shown"),
    [
        (["[2026-03", "-30 09:07 ED", "T]", " cob", "alt"], "cobalt"),
        (["[time", " to go] home"], "[time to go] home"),
    ],
)
def test_a_parroted_stamp_is_stored_but_not_shown(world, pieces, shown):
    world.provider.will(say(*pieces))
    assert world.cli("send", "a colour?").stdout == f"{shown}\n"
    assert f"\n  {shown}\n" in world.cli("history").stdout
    assert world.said("assistant") == ["".join(pieces)]


def test_half_an_emoji_is_forwarded_as_sent(world, api):
    world.configure(model=f"{api}/m").provider.will(say("x\ud83d"))
    world.send("a\ud83d")
    world.send("b")
    assert world.provider.last.texts == [stamped("09:07", "a\ud83d"), stamped("09:07", "b")]
    assert world.said() == ["a\ufffd", "b"]


def test_echo_s_replies_and_empty_ones_go_to_no_provider(world):
    assert world.send("one", model="echo") == f"A model would receive: {stamped('09:07', 'one')}"
    world.provider.will(say(" "))
    world.send("two")
    world.send("three")
    assert [message["role"] for message in world.provider.last.messages] == ["user"] * 3


def test_a_reply_with_nothing_in_it_ends_the_turn(world, api):
    world.configure(model=f"{api}/m").provider.will(say())
    assert world.send("one").notices == ["the model's reply was empty"]
    assert (world.send("two"), world.outcomes()) == ("reply 2", ["ok", "ok"])


def test_turns_of_one_chat_run_in_order_and_other_chats_do_not_wait(world):
    slow = world.provider.will(Pause(say("first", " reply"), after="first"))
    with ThreadPoolExecutor() as pool:
        pool.submit(world.send, "one")
        assert slow.reached.wait(10)
        second = world.open("-/send", {"text": "two"}).getresponse()
        assert world.send("elsewhere", chat="other") == "reply 2"
        world.later(minutes=5)
        slow.resume.set()
        second.read()
    contents = [message["content"] for message in world.provider.last.messages]
    assert contents == [stamped("09:07", "one"), "first reply", stamped("09:07", "two")]


def test_a_message_that_waits_its_turn_outlives_a_kill_with_its_own_time(idle):
    slow = idle.provider.will(Pause(say("never")))
    idle.cli("up")
    connections = [idle.open("-/send", {"text": "one"})]
    assert slow.reached.wait(10)
    connections.append(idle.open("-/send", {"text": "two"}))
    arrived = until(lambda: idle.column("SELECT due_at FROM reminders"))
    idle.kill()
    idle.cli("up")
    until(lambda: idle.outcomes() == ["interrupted", "ok"])
    assert idle.column("SELECT created_at FROM history WHERE content = 'two'") == arrived


def test_an_unanswered_message_does_not_stop_a_model_that_wants_turns_to_alternate(world):
    world.provider.will(refuse(404, "gone"), refuse(500, "Conversation roles must alternate user/assistant"))
    world.send("one")
    assert (world.send("two"), world.provider.last.texts) == ("reply 3", [stamped("09:07", "two")])


def test_a_chat_that_is_renamed_during_a_turn_still_answers_in_order(world):
    slow = world.provider.will(Pause(say("slow")))
    first = world.open("-/send", {"text": "one"})
    assert slow.reached.wait(10)
    world.cli("chats", "rename", "default", "trip")
    second = world.open("-/send", {"text": "two", "chat": "trip"})
    until(lambda: world.sql("SELECT * FROM reminders") or len(world.said()) == 2)
    slow.resume.set()
    for connection in (first, second):
        connection.getresponse().read()
        connection.close()
    assert world.column("SELECT content FROM history ORDER BY id") == ["one", "slow", "two", "reply 2"]


def test_a_message_that_is_given_up_while_it_waits_is_still_stored(world):
    slow = world.provider.will(Pause(say("slow")))
    first = world.open("-/send", {"text": "one"})
    assert slow.reached.wait(10)
    waiting = world.open("-/send", {"text": "two"})
    waiting.getresponse().close()
    waiting.close()
    first.close()
    until(lambda: world.said() == ["one", "two"])


@pytest.mark.parametrize(("after", "kept"), [(None, []), ("half", ["half"])])
def test_ctrl_c_stops_the_call_keeps_what_came_and_the_next_turn_works(world, api, after, kept):
    slow = world.configure(model=f"{api}/m").provider.will(Pause(say("half", " and more"), after))
    with world.spawn("send", "one") as process:
        assert slow.reached.wait(10)
        assert process.stdout.read(len(after or "")) == (after or "")
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
    assert slow.hung_up.wait(10)
    assert world.send("two") == "reply 2"
    assert world.column("SELECT content FROM messages WHERE partial") == kept
    assert world.outcomes() == ["cancelled", "ok"]


@pytest.mark.parametrize("status", [408, 409, 429, 500, 529])
def test_a_passing_failure_is_tried_twice_more(world, status):
    world.provider.will(refuse(status, "busy"), refuse(status, "busy"), say("third time"))
    assert world.send("one") == "third time"
    world.provider.will(*[refuse(status, "busy")] * 3)
    assert world.fails("send", "two") == f"error: openai-chat answered {status}: busy"
    assert (len(world.provider.requests), world.said()) == (6, ["one", "two"])


def test_a_provider_s_word_on_retries_is_obeyed(world):
    world.provider.will(refuse(500, "no", x_should_retry="false"))
    assert world.send("one").error
    world.provider.will(refuse(404, "no", x_should_retry="true"))
    assert world.send("two") == "reply 3"
    assert failures.delay(0, {"retry-after": "7"}, world.now) == 7
    assert failures.delay(0, {"retry-after": "Mon, 30 Mar 2026 13:07:09 GMT"}, world.now) == 9
    world.provider.will(refuse(429, "come back in an hour", retry_after_ms="3600000"))
    assert (bool(world.send("three").error), len(world.provider.requests)) == (True, 4)


def test_nothing_is_retried_once_part_of_a_reply_was_shown(world, api):
    world.configure(model=f"{api}/m").provider.will(Pause(say("half", " more"), after="half", then="stop"))
    done = world.cli("send", "one", status=1)
    assert (done.stdout, len(done.stderr.splitlines())) == ("half\n", 1)
    assert "stopped before its end" in done.stderr
    assert world.outcomes() == ["cut"]
    assert "(cut short)" in world.cli("history").stdout


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (
            refuse(401, "Incorrect API key provided: sk-very-secret"),
            "provided: [key]; check CLAWMINI_OPENAI_CHAT",
        ),
        (refuse(404, "The model `m` does not exist"), "answered 404: The model `m` does not exist"),
        (refuse(400, "Your credit balance is too low"), "credit balance"),
        (Raw(403, b"<html>\n<body>Blocked</body></html>", {"Content-Type": "text/html"}), "a web page"),
    ],
)
def test_a_fault_of_the_setup_is_one_line_and_the_message_is_sent_next_time(world, answer, cause):
    (world.folder / ".env").write_text("CLAWMINI_OPENAI_CHAT_API_KEY=sk-very-secret")
    world.provider.will(answer)
    assert cause in world.fails("send", "one")
    world.send("two")
    assert len(world.provider.last.texts) == 2


def test_a_provider_that_is_down_or_silent_is_one_line(world, monkeypatch):
    monkeypatch.setattr(failures, "delay", lambda *_: 0)
    monkeypatch.setattr(turn, "READ_TIMEOUT", 0.3)
    monkeypatch.setattr(turn, "SLOW_SECONDS", 0.05)
    world.provider.will(Pause(say("never")))
    silent = world.send("one")
    assert "was silent for 0.3 seconds" in silent.error
    assert silent.notices == ["still waiting for openai-chat; Ctrl-C stops"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        world.configure(providers={"p": {"baseUrl": f"http://{address}"}}, model="p/m")
        assert world.fails("send", "two") == f"error: cannot reach p at {address}: connection refused"
    assert world.said() == ["one", "two"]


def test_a_refused_message_is_left_out_and_so_is_an_earlier_one_that_was_the_cause(world):
    world.configure(timestampPrefix="{elapsed} ").send("fine")
    world.provider.usual = lambda request: refuse(400, "flagged") if b"poison" in request.body else say("ok")
    world.later(minutes=1)
    assert "left out of later requests" in world.send("poison").error
    world.later(minutes=1)
    world.send("next")
    assert world.provider.last.texts == ["+0m fine", "+2m next"]
    world.provider.will(refuse(401, "no"))
    assert [bool(world.send(text).error) for text in ("poison", "a", "b", "c")] == [True, True, True, False]
    assert len(world.said()) == 7


@pytest.mark.parametrize(
    ("words", "cause"),
    [([" \n"], "blank"), ([], "blank"), (["hi", "--chat", "../x"], "cannot write to a chat named")],
)
def test_bad_input_is_refused_before_the_daemon_starts(idle, words, cause):
    assert cause in idle.fails("send", *words)
    assert idle.pidfile is None


def test_text_from_stdin_is_stored_as_it_came(world):
    world.cli("send", input="  /etc/hosts is\twhat? é\n")
    assert world.said() == ["  /etc/hosts is\twhat? é\n"]


def test_thinking_is_sent_back_only_while_nothing_before_it_changed(world):
    def signatures():
        return [
            b["signature"]
            for m in world.provider.last.messages
            for b in m["content"]
            if "signature" in b and isinstance(b, dict)
        ]

    world.provider.usual = lambda request: say("ok", signature=f"s{len(world.provider.requests)}")
    world.configure(model="claude/m").send("one")
    changes = [
        {"timestampPrefix": "weekday"},
        {"systemPrompt": "New."},
        {"tools": False},
        {"model": "claude/n"},
    ]
    for change in [*changes, {"model": "claude/m"}]:
        world.configure(**change).send("changed")
        assert signatures() == []
        world.send("same")
        assert signatures() == [f"s{len(world.provider.requests) - 1}"]


def test_a_chat_can_move_between_formats_with_its_tool_rounds(world):
    world.provider.will(say(calls=[("current_time", "{broken")]))
    world.send("one")
    world.send("two", model="claude/m")
    _, (call,), (result,), *_ = (message["content"] for message in world.provider.last.messages)
    assert (call["input"], call["id"]) == ({}, result["tool_use_id"])
    world.send("three", model="openai-responses/m")
    assert json.loads(world.provider.last.messages[1]["arguments"]) == {}


@pytest.mark.parametrize("steps", range(4))
def test_a_message_that_comes_as_a_turn_ends_does_not_overtake_one_that_waits(world, steps):
    async def arrive(service):
        async with service._locks.setdefault("default", asyncio.Lock()):  # as a turn under way does
            first = asyncio.create_task(service.say(Submission("default", "first")))
            for _ in range(steps):
                await asyncio.sleep(0)
            second = asyncio.create_task(service.say(Submission("default", "second")))
            await asyncio.sleep(0)
        await asyncio.gather(first, second)

    asyncio.run_coroutine_threadsafe(arrive(world.daemon._runner._service), world.loop).result(10)
    assert world.said() == ["first", "second"]
