"""clawmini beside a direct connection, Portkey, LiteLLM and llm. Requests are interleaved."""

import asyncio
import random
import time
from collections import defaultdict
from statistics import median

from tests.benchmarks.load import Connection, Conversation

GATEWAYS = ("clawmini", "Portkey", "LiteLLM", "bare")


async def added_time(targets, rounds, conversation_for, *, stream=False, keep=False):
    """The median that each gateway adds to a direct call."""
    connections = [await Connection.to(target) for target in targets]
    times = defaultdict(list)
    for number in range(-5, rounds):
        conversations = [await conversation_for(connection) for connection in connections]
        for connection, conversation in random.sample(
            list(zip(connections, conversations, strict=True)), len(targets)
        ):
            took = await (
                connection.turn(conversation) if keep else connection.call(conversation.ask(), stream)
            )
            if number >= 0:
                times[connection.target.name].append(took)
    for connection in connections:
        connection.close()
    direct = median(times.pop("direct"))
    return {name: median(values) - direct for name, values in times.items()}


async def grown(connection, turns):
    """A conversation that the gateway has seen turn by turn. The others keep no state, so they skip that."""
    conversation = Conversation()
    for _ in range(turns):
        if connection.target.stamps:
            await connection.turn(conversation)
        else:
            conversation.answered(conversation.ask().reply_from(connection.target))
    return conversation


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

    for target in targets:  # Node compiles what is hot
        await throughput(target, 2)
    yield "Added to 11 messages, ms", await added_time(targets, 300, lambda c: grown(c, 5))
    long = {}

    async def going_on(connection):
        if connection.target.name not in long:
            long[connection.target.name] = await grown(connection, 470)
        return long[connection.target.name]

    async def unseen(_):
        return Conversation(unseen=1000)

    yield "Added to 1,000 messages (400 kB), ms", await added_time(targets, 60, going_on, keep=True)
    yield "Added to 1,000 messages that are all new, ms", await added_time(targets, 15, unseen)
    # Portkey's streams fail on Node 20.
    streaming = [target for target in targets if target.name not in ("Portkey", "bare")]
    yield (
        "Added to a stream of 200 events, ms",
        await added_time(streaming, 60, lambda c: grown(c, 5), stream=True),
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
