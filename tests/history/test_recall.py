"""The history tools, through the official MCP client and in own chats."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from tests.support.client import Client, user
from tests.support.provider import Pause
from tests.support.replies import say
from tests.support.world import NEW_YORK


def use(world, *calls):
    """Calls tools through `clawmini mcp`, and returns the tools and each result."""

    async def session():
        program, *words = world.command("mcp")
        async with McpClient(StdioServerParameters(command=program, args=words)) as client:
            tools = (await client.list_tools()).tools
            results = [await client.call_tool(name, arguments) for name, arguments in calls]
        return tools, *("error: " * result.is_error + result.content[0].text for result in results)

    return asyncio.run(session())


def ids(result):
    return [int(number) for number in re.findall(r"^#(\d+) ", result, re.MULTILINE)]


@pytest.fixture
def yesterday(world):
    world.now = (datetime.now(NEW_YORK) - timedelta(days=1)).replace(hour=14, minute=5).astimezone(UTC)
    client = Client(world, headers={"User-Agent": "opencode"})
    client.say("Why does the backfill stall? " + "log line " * 3000)
    client.say("a slip")
    del client.history[-2:]
    client.say("Raise the batch size")
    world.sql("UPDATE chats SET project = '/src/shop'")
    day, world.now = world.now.astimezone(NEW_YORK), None
    return f"{day:%a %Y-%m-%d}"


def test_a_merged_chat_is_listed_and_read_in_time_order(world, new_world):
    other = new_world().start()
    world.send("shared")
    other.cli("import", "-", input=world.cli("export").stdout)
    other.at("2026-03-30 10:00").send("there")
    world.at("2026-03-30 11:00").send("here")
    world.cli("import", "-", input=other.cli("export").stdout)
    order = world.column("SELECT id FROM history ORDER BY created_at, id")
    assert order != sorted(order)
    _, listed, read = use(world, ("list_history", {}), ("read_history", {"id": order[2]}))
    assert (ids(listed), ids(read)) == ([order[0], order[4]], order)
    assert world.objects("chats")[0]["last_message"] == "reply 3"


def test_the_official_client_finds_lists_and_reads_what_was_said_yesterday(world, yesterday):
    world.send("The backfill is done")
    world.stop()
    before = world.bytes_on_disk("history.db")
    period = {"since": "yesterday", "until": "yesterday"}
    tools, found, newest, listed, read, rest, slip = use(
        world,
        ("search_history", {"query": "backf", "project": "shop", "client": "opencode"} | period),
        ("search_history", {"query": "backfill", "limit": "1"}),
        ("list_history", period),
        ("read_history", {"id": 1}),
        ("read_history", {"id": 1, "offset": 25_000, "after": 0}),
        ("search_history", {"query": "slip"}),
    )
    assert [tool.annotations.read_only_hint for tool in tools] == [True] * 3
    assert f"#1 {yesterday} 14:05 user | chat: opencode/why" in found
    assert (ids(found), len(found) < 600) == ([1], True)
    assert "The backfill is done" in newest
    assert newest.endswith("ask again with offset 1.")
    assert (ids(listed), "project: /src/shop" in listed) == ([1, 5], True)
    assert (ids(read), "go on with id 1 and offset 5000" in read) == ([1, 2, 5, 6], True)
    assert (ids(rest), "go on" in rest) == ([1], False)
    assert "(later replaced)" in slip
    assert (world.bytes_on_disk("history.db"), world.pidfile) == (before, None)


def test_bad_arguments_are_errors_that_name_the_cause(idle):
    causes = {
        "cannot read 'soon'": ("search_history", {"since": "soon"}),
        "unknown field `words`": ("search_history", {"words": "x"}),
        "$.limit": ("list_history", {"limit": 5000}),
        'client named "codex"': ("list_history", {"client": "codex"}),
        "no message #7": ("read_history", {"id": 7}),
        "$.id": ("read_history", {"id": 10**30}),
        "no such tool": ("delete_history", {}),
    }
    _, *errors, empty = use(idle, *causes.values(), ("search_history", {"query": '"NEAR( * \0'}))
    assert [cause for cause, error in zip(causes, errors, strict=True) if cause not in error] == []
    assert all(error.startswith("error: ") for error in errors)
    assert empty.endswith("No message matches.")


def test_a_result_is_bounded_and_its_pages_reach_every_hit(world):
    for number in range(20):
        world.send(f"needle {number} " + "hay " * 100, chat="long" * 25)
    world.sql("UPDATE chats SET project = ?, client = ?", "/deep" * 100, "program" * 30)
    _, first = use(world, ("search_history", {"query": "needle", "limit": 30}))
    assert len(first) < 12_500
    _, second = use(world, ("search_history", {"query": "needle", "offset": int(first.split()[-1][:-1])}))
    assert ids(first) + ids(second) == world.column(
        "SELECT id FROM history WHERE role = 'user' ORDER BY id DESC"
    )


@pytest.mark.parametrize("is_streaming", [False, True])
def test_a_search_leaves_out_the_turn_that_asks(world, yesterday, is_streaming):
    call = ("mcp__clawmini__search_history", {"query": "backfill"})
    client = Client(world, tools=[{"type": "function", "function": {"name": call[0]}}], stream=is_streaming)
    reply = say("Looking for the backfill.", calls=[call])
    pause = world.provider.will(Pause(reply, after="Looking") if is_streaming else reply)
    connection = world.open(client.path, client.body([user("What did I ask about the backfill?")]))
    response = connection.getresponse()
    assert pause.reached.wait(20) if is_streaming else response.read()
    _, found = use(world, ("search_history", call[1]))
    connection.close()
    assert ids(found) == [1]


def test_own_chats_get_the_same_tools_only_when_asked(world, yesterday, api):
    def offered():
        return [tool.get("function", tool)["name"] for tool in world.provider.last.json["tools"]]

    world.configure(model=f"{api}/m").send("hi")
    assert "search_history" not in offered()
    world.configure(historyTool=True)
    for chat in ("first", "second"):
        world.provider.will(say(calls=[("search_history", {"query": "stall"}), ("read_history", "{")]))
        world.send("Where did it stall?", chat=chat)
    assert offered()[-3:] == ["search_history", "list_history", "read_history"]
    first, error, second, _ = world.said("tool")
    assert ids(first) == [1]
    assert error.startswith("Error: cannot read the arguments")
    asked = world.column("SELECT id FROM history WHERE chat = 'first' AND role = 'user'")
    assert ids(second) == [*asked, 1]
