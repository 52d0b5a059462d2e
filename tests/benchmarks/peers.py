"""clawmini beside a direct connection, Portkey, LiteLLM and llm. Requests are interleaved."""

import asyncio
import random
import time
from collections import defaultdict
from functools import partial
from statistics import median

from tests.benchmarks.load import Agent, Connection, Conversation

GATEWAYS = ("clawmini", "Portkey", "LiteLLM", "bare")


async def in_turn(talks, call):
    """Milliseconds by target. Each makes one call, in a random order, so none is warmer than another."""
    return {
        connection.target.name: await call(connection, conversation)
        for connection, conversation in random.sample(talks, len(talks))
    }


async def added_time(targets, rounds):
    """The median that each gateway adds to a direct call, in what `rounds` yields."""
    connections = [await Connection.to(target) for target in targets]
    times = [found async for found in rounds(connections)][5:]
    for connection in connections:
        connection.close()
    medians = {target.name: median(found[target.name] for found in times) for target in targets}
    direct = medians.pop("direct")
    return {name: value - direct for name, value in medians.items()}


async def sixth_turns(connections, count=200, *, stream=False):
    for _ in range(count):
        talks = [(connection, Conversation()) for connection in connections]
        for _ in range(5):
            await in_turn(talks, Connection.turn)
        yield await in_turn(talks, lambda connection, talk: connection.call(talk.ask(), stream))


async def late_turns(connections):
    """Around the 500th. The gateways that keep no state skip the earlier ones."""
    talks = [(connection, Conversation()) for connection in connections]
    for connection, conversation in talks * 465:
        if connection.target.stamps:
            await connection.turn(conversation)
        else:
            conversation.answered(conversation.ask().reply_from(connection.target))
    for _ in range(65):
        yield await in_turn(talks, Connection.turn)


async def agents_turns(connections):
    talks = [(connection, Agent()) for connection in connections]
    for _ in range(100):
        yield await in_turn(talks, Connection.turn)


async def unseen_turns(connections):
    for _ in range(25):
        talks = [(connection, Conversation(unseen=1000)) for connection in connections]
        yield await in_turn(talks, Connection.turn)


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
    yield "Added to 11 messages, ms", await added_time(targets, sixth_turns)
    yield "Added to 1,000 messages (400 kB), ms", await added_time(targets, late_turns)
    yield "Added to an agent's request (50 to 400 kB), ms", await added_time(targets, agents_turns)
    yield "Added to 1,000 messages that are all new, ms", await added_time(targets, unseen_turns)
    # Portkey's streams fail on Node 20.
    streaming = [target for target in targets if target.name not in ("Portkey", "bare")]
    yield (
        "Added to a stream of 200 events, ms",
        await added_time(streaming, partial(sixth_turns, count=65, stream=True)),
    )

    rates = [{target.name: await throughput(target, 3) for target in targets[1:]} for _ in range(3)]
    yield (
        "Requests a second with 16 clients",
        {name: median(rate[name] for rate in rates) for name in GATEWAYS},
    )
    for row in commands(programs):
        yield row
    yield "Memory afterwards, MB", {name: programs.megabytes(name) for name in GATEWAYS}


async def report(programs):
    columns = (*GATEWAYS, "llm")
    print(f"| Measure | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    async for label, values in measure(programs):
        ours = values["clawmini"]

        def cell(name, values=values, ours=ours, label=label):
            if name not in values:
                return ""
            times = ours / values[name] if label.startswith("Requests") else values[name] / ours
            figure = f"{values[name]:,.0f}" if values[name] >= 100 else f"{values[name]:.3g}"
            return figure + ("" if name in ("clawmini", "bare") else f" ({times:.1f}×)")

        print(f"| {label} | {' | '.join(map(cell, columns))} |", flush=True)
