"""clawmini beside a direct connection, TensorZero, Portkey, LiteLLM and llm. Requests are interleaved."""

import asyncio
import os
import random
import time
from collections import defaultdict
from functools import partial
from statistics import median

from tests.benchmarks.load import Agent, Connection, Conversation

GATEWAYS = tuple(os.environ.get("GATEWAYS", "clawmini TensorZero Portkey LiteLLM").split())


async def timed_turn(talks):
    """Milliseconds by target. Each makes one call, in a random order, so none is warmer than another."""
    return {
        connection.target.name: await connection.thoughtful_turn(conversation)
        for connection, conversation in random.sample(talks, len(talks))
    }


async def catch_up(talks, turns):
    """Takes conversations so many turns further. The gateways that keep no state need not see those."""
    for left in reversed(range(turns)):
        for connection, conversation in talks:
            if not connection.target.stamps:
                conversation.answered(conversation.ask().reply_from(connection.target))
            elif left:
                await connection.turn(conversation)
            else:  # streamed like those that follow, as an agent's requests all start alike
                await connection.thoughtful_turn(conversation)


async def added_time(targets, rounds):
    """The median that each gateway adds to a direct call, in what `rounds` yields."""
    connections = [await Connection.to(target) for target in targets]
    times = [found async for found in rounds(connections)][5:]
    for connection in connections:
        connection.close()
    medians = {target.name: median(found[target.name] for found in times) for target in targets}
    direct = medians.pop("direct")
    return {name: value - direct for name, value in medians.items()}


async def short_chats(connections):
    for _ in range(20):
        talks = [(connection, Conversation()) for connection in connections]
        for _ in range(8):
            yield await timed_turn(talks)


async def late_turns(connections):
    await catch_up(talks := [(connection, Conversation()) for connection in connections], 465)
    for _ in range(65):
        yield await timed_turn(talks)


async def one_agent(connections):
    talks = [(connection, Agent()) for connection in connections]
    for _ in range(90):
        yield await timed_turn(talks)


async def many_agents(count, connections):
    agents = [[(connection, Agent(6000)) for connection in connections] for _ in range(count)]
    for talks in agents:
        await catch_up(talks, 150)
    await asyncio.sleep(5)  # that took seconds, not hours, so the search index is behind
    for connection in connections:  # Portkey has hung up by now
        connection.close()
        await connection.open()
    for talks in agents * (60 // count):
        yield await timed_turn(talks)


async def unseen_turns(connections):
    for _ in range(35):
        yield await timed_turn([(connection, Conversation(unseen=1000)) for connection in connections])


ROUNDS = {
    "A short chat": short_chats,
    "One agent, 50 to 400 kB": one_agent,
    "10 agents of 1 MB, in turn": partial(many_agents, 10),
    "30 agents of 1 MB, in turn": partial(many_agents, 30),
    "1,000 messages, next turn": late_turns,
    "1,000 messages, all new": unseen_turns,
}


async def throughput(target, seconds):
    async def client():
        connection, done = await Connection.to(target), 0
        while time.perf_counter() < deadline:
            if done % 10 == 0:  # 1 to 19 messages, so 10 on average
                conversation = Conversation()
            await connection.turn(conversation)
            done += 1
        connection.close()
        return done

    started = time.perf_counter()
    deadline = started + seconds
    return sum(await asyncio.gather(*(client() for _ in range(16)))) / (time.perf_counter() - started)


def commands(programs):
    pairs = {
        "`send` against `llm -c`, ms": (["send", "hi mark-00000001"], ["-c", "hi mark-00000001"]),
        "`history` against `llm logs`, ms": (["history", "-n", "10"], ["logs", "-n", "10"]),
    }
    programs.run("llm", "-m", "gpt-4o-mini", "hi mark-00000001")
    for label, (ours, theirs) in pairs.items():
        runs = [
            (
                programs.run("clawmini", *ours, expect="to 00000001"),
                programs.run("llm", *theirs, expect="to 00000001"),
            )
            for _ in range(15)
        ]
        yield label, dict(zip(("clawmini", "llm"), map(median, zip(*runs, strict=True)), strict=True))


async def measure(programs):
    targets, starts = [(await programs.start("direct"))[0]], defaultdict(list)
    for last in (False, False, True):
        for name in GATEWAYS:
            target, took = await programs.start(name)
            starts[name].append(took)
            targets.append(target) if last else programs.stop(name)
    yield (
        "Start until the first request is served, ms",
        {name: median(times) for name, times in starts.items()},
    )
    await asyncio.sleep(3)
    yield "Memory when idle, MB", {name: programs.megabytes(name) for name in GATEWAYS}

    for target in targets[1:]:  # Node compiles what is hot
        await throughput(target, 6)
    for label, rounds in ROUNDS.items():
        yield f"{label}, ms added", await added_time(targets, rounds)
    yield "Memory afterwards, MB", {name: programs.megabytes(name) for name in GATEWAYS}

    rates = [{target.name: await throughput(target, 3) for target in targets[1:]} for _ in range(3)]
    yield (
        "Requests a second with 16 clients",
        {name: median(rate[name] for rate in rates) for name in GATEWAYS},
    )
    for row in commands(programs):
        yield row


async def report(programs):
    columns = (*GATEWAYS, "llm")
    print(f"| Measure | {' | '.join(columns)} | clawmini ÷ the best |\n|---|{'---|' * len(columns)}---|")
    async for label, values in measure(programs):
        cells = [_figure(values[name]) if name in values else "" for name in columns]
        ours, best = values.pop("clawmini"), max if label.startswith("Requests") else min
        print(f"| {label} | {' | '.join(cells)} | {ours / best(values.values()):.2f} |", flush=True)


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
