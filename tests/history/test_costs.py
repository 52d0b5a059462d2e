import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given
from hypothesis import strategies as st

from clawmini.clients import codex
from clawmini.history.prices import Prices
from clawmini.settings.values import PREDEFINED
from clawmini.times import iso
from clawmini.workspace import Workspace
from tests.support.client import Client, system, user
from tests.support.provider import Raw, refuse

# For a million tokens: $3 in, $0.30 from the cache, $3.75 into it or $6 for an hour, and $15 out.
SONNET = "claude-sonnet-4-5"
MODELS = [
    (name, provider.id, model.id)
    for name, its_id in {
        "anthropic": "anthropic",
        "openai": "openai",
        "gemini": "google",
        "deepseek": "deepseek",
    }.items()
    for provider in get_snapshot().providers
    if provider.id == its_id
    for model in provider.models
    if model.is_match(model.id)
]


def used(read=0, written=0, plain=0, out=0, for_an_hour=0):
    usage = {"input_tokens": plain, "output_tokens": out}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": for_an_hour}
    content = [{"type": "text", "text": f"reply to {read + written}"}]
    reply = {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn"}
    return Raw(200, json.dumps(reply | {"usage": usage}).encode())


def stats(world, by, since="2026-01-01"):
    return world.objects("stats", "--by", by, "--since", since)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    (workspace := Workspace(tmp_path_factory.mktemp("prices"))).prepare()
    return workspace


@given(
    st.sampled_from(MODELS),
    st.tuples(*[st.integers(0, 150_000)] * 5),
    st.datetimes(datetime(2025, 1, 1), datetime(2027, 6, 1), timezones=st.just(UTC)),  # noqa: DTZ001
)
def test_a_cost_is_what_the_price_library_works_out(workspace, model, tokens, at):
    (provider, its_id, name), (plain, cached, briefly, for_an_hour, out) = model, tokens
    size, written = plain + cached + briefly + for_an_hour, briefly + for_an_hour
    looked_up, kept = (Prices(PREDEFINED, workspace).rates(provider, name, iso(at), size) for _ in range(2))
    usage = Usage(
        input_tokens=size,
        cache_read_tokens=cached,
        cache_write_tokens=written,
        cache_write_1h_tokens=for_an_hour,
        output_tokens=out,
    )
    price = calc_price(usage, name, provider_id=its_id, genai_request_timestamp=at).total_price
    assert kept == looked_up
    assert (kept.cost(size, cached, written, for_an_hour, out) if kept else 0) == pytest.approx(float(price))


def test_an_hour_in_the_cache_costs_more_also_after_an_export(world, new_world):
    world.provider.will(used(written=30_000, for_an_hour=20_000), used(written=30_000, for_an_hour=30_000))
    client = Client(world, "claude", model=SONNET)
    client.say("a")
    world.later(hours=2)
    client.say("b")
    (other := new_world()).cli("import", "-", input=world.cli("export").stdout)
    for one in (world, other):
        assert [stats(one, by)[0]["cost"] for by in ("model", "reason")] == [0.3375, 0.171]


def test_every_table_has_a_cost_and_an_unknown_model_has_none(world):
    world.provider.will(used(read=100_000, written=20_000, plain=1000, out=2000))
    Client(world, "claude", model=SONNET).say("priced")
    Client(world, model="mistral-large").say("run on this machine, though its maker has a price")
    assert [(row["name"], row["cost"], row["unpriced"]) for row in stats(world, "model")] == [
        (f"claude/{SONNET}", 0.138, 0),
        ("openai-chat/mistral-large", None, 1),
    ]
    for by in ("day", "client", "project"):
        assert [(row["cost"], row["unpriced"]) for row in stats(world, by)] == [(0.138, 1)]
    shown = world.cli("stats", "--since", "2026-01-01")
    assert "$0.1380+" in shown.stdout
    assert "list prices" in shown.stderr


def test_the_price_library_is_loaded_only_for_a_hosted_model_whose_prices_are_not_kept(world):
    def loads_it(expected):
        command = [sys.executable, "-X", "importtime", *world.command("stats", "--since", "2026-01-01")[1:]]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert expected in done.stdout
        return "genai_prices" in done.stderr

    world.send("hi")
    assert not loads_it("40%")
    world.provider.will(used(plain=1_000))
    Client(world, "claude", model=SONNET).say("priced")
    assert [loads_it("$0.0030"), loads_it("$0.0030")] == [True, False]
    kept = Path(world.workspace.data_file("prices.json"))
    version, schedules = json.loads(kept.read_text())
    for stale in (json.dumps([f"not {version}", dict.fromkeys(schedules, ())]), "[torn"):
        kept.write_text(stale)
        assert loads_it("$0.0030")


def test_stats_say_what_broke_the_cache(world):
    client = Client(world)
    client.history = [system("One.")]
    for words in ("a", "b", "c"):
        client.say(words)
    changes = {
        "the system prompt changed": lambda: client.history.__setitem__(0, system("Two.")),
        "the tools changed": lambda: client.fields.update(tools=[{"type": "function"}]),
        "the style changed": lambda: world.configure(timestampPrefix="weekday"),
        "the model changed": lambda: client.fields.update(model="n"),
        "an earlier message changed": lambda: client.history.__setitem__(3, user("b, edited")),
        "the context was cut": lambda: client.history.__delitem__(slice(1, 3)),
    }
    for change in changes.values():
        change()
        client.say("changed")
        client.say("only added")
    assert [row["reason"] for row in reversed(stats(world, "break"))] == list(changes)


def test_an_expired_cache_and_a_retried_change_are_misses_with_a_cost(world):
    client = Client(world, "claude", model=SONNET)
    for minutes, usage in (
        (0, used(written=10_000)),
        (30, used(read=10_000, written=10_000)),
        (60, used(written=21_000)),
    ):
        world.later(minutes=minutes)
        world.provider.will(usage)
        client.say(f"after {minutes}")
    client.fields["system"] = "New."
    world.provider.will(refuse(529, "overloaded"), used(read=11_000, written=11_000))
    assert client.post([*client.history, user("again")]).status == 529
    client.say("again")
    expected = [("the cache expired", 1, 20_000, 0.069), ("the system prompt changed", 1, 10_000, 0.0345)]
    for since in ("2026-01-01", "2026-03-30 10:00"):
        rows = stats(world, "reason", since)
        assert [(row["name"], row["misses"], row["missed_tokens"], row["cost"]) for row in rows] == expected


def test_a_compaction_is_a_miss_and_replaces_no_message(world):
    client = Client(world, headers={"User-Agent": "codex", "thread-id": "t"})
    for words in ("one", "two", "three"):
        client.say(words)
    (summing_up, *_), (summary, *_) = codex.PROFILE.side, codex.PROFILE.context[-1:]
    client.ask([*client.history, user(summing_up)])
    client.history = [user("one"), user("two"), user("three"), user(f"{summary} reply 4")]
    client.say()
    assert [row["reason"] for row in stats(world, "break")] == ["the conversation was compacted"]
    replies = [row["content"] for row in world.objects("history", "--role", "assistant")]
    assert replies == ["reply 1", "reply 2", "reply 3", "reply 5"]
