"""The prompt cache and the context limit, with a real model."""

import json
import os
import random
import re
import urllib.request
from datetime import timedelta
from itertools import pairwise

import anthropic
import openai
import pytest

from tests.support.client import Client, assistant, system, user
from tests.support.replies import say
from tests.support.world import FORMATS, NEW_YORK, local

pytestmark = pytest.mark.xdist_group("llama")


def connect(world, llama):
    return world.configure(
        providers={name: {"api": api, "baseUrl": f"{llama}/v1"} for name, api in FORMATS.items()}
    )


def prefilled_again(counts):
    """From each request's (input, cached) tokens: how many of the request before it were not in the cache."""
    return [max(0, before - cached) for (before, _), (_, cached) in pairwise(counts)]


@pytest.mark.parametrize("year", ["2027", "2031"])
def test_the_model_knows_the_year_only_from_the_stamp(world, llama, year):
    connect(world, llama).configure(systemPrompt="You are a helpful assistant.").at(f"{year}-03-30 09:07")
    assert year in world.cli("send", "What year is it?").stdout
    world.configure(timestampPrefix=False)
    assert year not in world.cli("send", "What year is it?", "--chat", "off").stdout
    assert world.said() == ["What year is it?"] * 2


def test_nothing_is_prefilled_again_across_midnight_a_flight_and_a_restart(world, llama, api):
    connect(world, llama).configure(model=f"{api}/m").at("2026-03-30 23:30")
    for turn in range(10):
        if turn == 5:
            world.configure(timezone="Asia/Tokyo")
        if turn == 7:
            world.restart()
        assert world.send(f"Say the number {turn} and nothing else.").error is None
        world.later(minutes=10)
    assert prefilled_again(world.sql("SELECT input_tokens, cached_tokens FROM calls")) == [0] * 9


def test_a_chat_goes_on_when_the_server_says_that_its_context_is_full(world, llama, api):
    world.provider.usual = lambda request: say("Noted.")
    for _ in range(2):
        world.send("7 " * 4200)
    answer = connect(world, llama).send("Say hello.", model=f"{api}/m")
    assert (answer.error, "outgrew" in answer.notices[0]) == (None, True)


def through_sdk(api, url, history):
    """The reply's text, and its (input, cached) tokens."""
    if api == "claude":
        with anthropic.Anthropic(base_url=url, api_key="k").messages.stream(
            model="m", max_tokens=12, messages=history
        ) as s:
            usage = s.get_final_message().usage
            return s.get_final_text(), (
                usage.input_tokens + usage.cache_read_input_tokens,
                usage.cache_read_input_tokens,
            )
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="k")
    if api == "openai-responses":
        reply = client.responses.create(model="m", input=history, max_output_tokens=12)
        return reply.output_text, (reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens)
    reply = client.chat.completions.create(model="m", messages=history, max_tokens=12)
    return reply.choices[0].message.content, (
        reply.usage.prompt_tokens,
        reply.usage.prompt_tokens_details.cached_tokens,
    )


def test_the_official_sdks_lose_no_cached_tokens_to_the_gateway(world, llama, api):
    counts = {}
    for way, url in {"direct": llama, "gateway": connect(world, llama).url(api)}.items():
        history, counts[way] = [], []
        for turn in range(4):
            history.append(user(f"Name colour number {turn}."))
            text, count = through_sdk(api, url, history)
            history.append(assistant(text) | ({"type": "message"} if api == "openai-responses" else {}))
            counts[way].append(count)
            world.later(hours=7)
    assert prefilled_again(counts["gateway"]) == prefilled_again(counts["direct"]) == [0] * 3
    assert counts["gateway"][0][0] > counts["direct"][0][0]  # by its stamp
    assert world.sql("SELECT count(*), count(created_at) FROM history") == [(8, 8)]


def agent_conversation(world, requests, *, system_line="", last_line=""):
    """Tokens prefilled again in two hours across midnight, in the shape that opencode gives them."""
    world.at("2026-03-30 23:00")
    client, history, counts = (
        Client(world, headers={"x-session-id": os.urandom(4).hex()}, max_tokens=1),
        [],
        [],
    )
    for turn in range(requests):
        now = world.now - timedelta(hours=4)
        prompt = (
            f"You help with code.\n<env>\n  Platform: linux\n{now.strftime(system_line)}</env>\n"
            + "Keep changes small. " * 20
        )
        asked = f"Step {turn}: look at the next file and say whether its tests still pass."
        reply = client.post([system(prompt), *history, user(now.strftime(last_line) + asked)])
        usage = json.loads(reply.body)["usage"]
        counts.append((usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]))
        history += [user(asked), assistant(f"File {turn} is fine, and its tests pass.")]
        world.later(minutes=120 / requests)
    return sum(prefilled_again(counts))


@pytest.mark.timeout(3600)
def test_an_agents_conversation_keeps_its_cache_across_midnight(world, llama, scale):
    requests = scale(8, 30)
    date_line = "  Today's date: %a %b %d %Y\n"
    again = {"through clawmini": agent_conversation(connect(world, llama), requests, system_line=date_line)}
    world.configure(timestampPrefix=False)
    again["date in the system prompt"] = agent_conversation(world, requests, system_line=date_line)
    if scale(False, True):
        again["time on the last message only"] = agent_conversation(
            world, requests, last_line="[%Y-%m-%d %H:%M EDT] "
        )
        again["time in the system prompt"] = agent_conversation(
            world, requests, system_line="  Now: %Y-%m-%d %H:%M\n"
        )
    print(again)
    assert again.pop("through clawmini") == 0
    assert min(again.values()) > 100


def ask_llama(llama, path, body):
    with urllib.request.urlopen(f"{llama}/{path}", json.dumps(body).encode()) as response:
        return json.load(response)


@pytest.mark.timeout(3600)
def test_a_six_hour_tool_loop_knows_the_time_and_keeps_its_cache(world, llama, scale):
    steps, start = scale(5, 20), world.at("2026-03-30 21:00").now
    # Short and long steps mixed, with one just before midnight and one just after.
    minutes = sorted({2, 179, 181, 360, *random.Random(1).sample(range(3, 360), steps - 4)})
    client = Client(world, max_tokens=1)
    client.history, counts, ages = [system("You help with code.")], [], []
    for step, minute in enumerate([0, *minutes]):
        world.now = start + timedelta(minutes=minute)
        world.provider.will(say(f"Testing file {step}.", calls=[("test", {"file": step})]))
        client.say(client.tool_result(f"{step} passed") if step else "Fix the failing tests.")
        sent = world.provider.last.json  # the mock makes the calls, which this model cannot
        usage = ask_llama(llama, "v1/chat/completions", sent)["usage"]
        prompt = ask_llama(llama, "apply-template", sent)["prompt"]
        counts.append((usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]))
        stamps = re.findall(r"\[(\d{4}-\d\d-\d\d \d\d:\d\d) EDT\]", prompt)
        ages.append(world.now - local(stamps[-1]))
        assert stamps[-1].startswith(f"{world.now.astimezone(NEW_YORK):%F}")
    bare = ask_llama(llama, "apply-template", {"messages": client.history[:-1]})["prompt"]
    added = counts[-1][0] - len(ask_llama(llama, "tokenize", {"content": bare})["tokens"])
    print(f"\n{len(stamps)} stamps add {added} of {counts[-1][0]} tokens; the oldest was {max(ages)} old")
    assert timedelta() < max(ages) < timedelta(minutes=5)
    assert prefilled_again(counts) == [0] * len(minutes)
