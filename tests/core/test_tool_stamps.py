"""A model that works on by itself is told the time, and a date line that is left out takes nothing away."""

from itertools import pairwise

import pytest

from tests.support.client import Client, assistant, extends, stamped, system, text, user
from tests.support.replies import say

READ = [("read", {})]


def clock(time, day="2026-03-30"):
    return f"\n\n<system-reminder>Time: [{day} {time} EDT]</system-reminder>"


def results(request):
    blocks = [block for m in request.messages if isinstance(m.get("content"), list) for block in m["content"]]
    items = [one for one in request.messages + blocks if one.get("role") == "tool" or "output" in one]
    items += [block for block in blocks if block["type"] == "tool_result"]
    return [item.get("output") or item["content"] for item in items]


def test_a_result_is_stamped_after_the_interval_and_after_midnight_and_requests_only_grow(world, api):
    client = Client(world.at("2026-03-30 23:52"), api)
    world.provider.usual = lambda request: say(calls=READ)
    client.say("work")
    for minutes in (4, 1, 2, 1, 4):
        world.later(minutes=minutes)
        client.say(client.tool_result("x"))
        world.restart()
    assert results(world.provider.last) == [
        "x",
        f"x{clock('23:57')}",
        "x",
        f"x{clock('00:00', '2026-03-31')}",
        "x",
    ]
    assert all(extends(*pair) for pair in pairwise(world.provider.requests))
    assert world.said("tool") == ["x"] * 5


def test_own_chats_stamp_only_the_last_of_parallel_results(world, api):
    def slowly(request):
        world.later(minutes=6)
        return say(calls=[("unknown", {})] * 2) if len(world.provider.requests) == 1 else say("Done.")

    world.configure(model=f"{api}/m").provider.usual = slowly
    world.send("work")
    assert [result.endswith(clock("09:13")) for result in results(world.provider.last)] == [False, True]


def test_the_decision_outlasts_a_change_of_the_setting_and_an_opt_out_removes_every_stamp(world):
    client = Client(world)
    world.provider.usual = lambda request: say(calls=READ)
    client.say("work")
    for setting in (False, "1m", False):
        world.configure(toolStampInterval=setting).later(minutes=2)
        client.say(client.tool_result("x"))
    assert results(world.provider.last) == ["x", f"x{clock('09:11')}", "x"]
    world.configure(timestampPrefix=False, toolStampInterval="1m").later(minutes=2)
    client.say(client.tool_result("x"))
    assert results(world.provider.last) == ["x"] * 4


def test_where_the_stamp_goes_in_results_of_every_shape(world):
    block = text(clock("09:07").strip())

    def result(**content):
        return {"type": "tool_result", "tool_use_id": "t"} | content

    cases = [
        ([result(content=[text("a")])], [result(content=[text("a"), block])], {}),
        ([result(content=[])], [result(content=[block])], {}),
        (
            [result(content="a"), result(content="b")],
            [result(content="a"), result(content=f"b{clock('09:07')}")],
            {},
        ),
        ([result()], [result()], {}),
        ([result(content="[1]")], [result(content="[1]")], {"container": "c"}),  # code reads it
    ]
    for given, expected, fields in cases:
        Client(world, "claude", **fields).ask([user(given)])
        assert world.provider.last.messages == [user(expected)]
    shell = {"type": "local_shell_call_output", "call_id": "c", "output": '{"code": 0}'}
    Client(world, "openai-responses").ask([shell])
    assert world.provider.last.messages == [shell]


def test_an_agent_that_goes_on_from_a_summary_alone_gets_the_time_and_keeps_it(world):
    client = Client(world, headers={"User-Agent": "opencode/1", "x-session-id": "s"})
    go_on = "Continue if you have next steps, or stop and ask"
    client.say("work")
    for time, summary in (("10:07", "First summary."), ("11:07", "Second summary.")):
        world.later(hours=1)
        world.provider.will(say(calls=READ))
        client.history = [user("What did we do so far?"), assistant(summary)]
        assert client.say(go_on)[-1] == go_on + clock(time)
        world.restart()
        client.say(client.tool_result("x"))
        assert extends(*world.provider.requests[-2:])
    assert world.said() == ["work"]


@pytest.mark.parametrize(
    ("style", "line", "told"),
    [(True, "Mon Mar 30 2026", True), (True, "2026-03-30", False), ("weekday", "Mon Mar 30 2026", False)],
)
def test_the_first_stamp_of_each_day_tells_the_weekday_that_a_date_line_named(world, style, line, told):
    client = Client(world.configure(timestampPrefix=style))
    client.history = [system(f"<env>\n  Today's date: {line}\n</env>")]
    for _ in range(4):
        seen = client.say("go")
        world.later(hours=10)
    notes = [said.partition("go")[2] for said in seen]
    today = "\n\n<system-reminder>Today is {}.</system-reminder>".format
    assert notes == ([today("Monday"), "", today("Tuesday"), ""] if told else [""] * 4)
    assert style is not True or seen[0].startswith(stamped("09:07", "go"))
    assert all(extends(*pair) for pair in pairwise(world.provider.requests))


def test_a_call_whose_result_a_kill_kept_from_being_stored_is_not_sent_again(world, api):
    world.configure(model=f"{api}/m").provider.will(say("Looking.", calls=[("current_time", {})] * 2))
    world.send("one")
    world.stop()
    world.sql("DELETE FROM messages WHERE id >= (SELECT max(id) FROM messages WHERE role = 'tool')")
    world.start().send("two")
    assert (len(results(world.provider.last)), world.provider.last.body.count(b'"current_time"')) == (1, 2)
