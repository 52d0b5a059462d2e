"""A turn of a long chat of the daemon's own, beside the next turn of a gateway request that is as long."""

import asyncio
import json
import time
from statistics import median

from tests.benchmarks.instant import expected
from tests.benchmarks.load import Connection, Conversation, prose
from tests.benchmarks.scale import fresh, heading, row, write_chat_file

TURNS = 20_000
RUNS = 21


async def own_turn(connection, number):
    """Milliseconds until the last byte of a right answer, which counts a stamp for each turn."""
    mark = f"{number:08}"
    body = json.dumps({"chat": "big", "text": f"{prose(200)} mark-{mark}"})
    path = connection.target.base.removesuffix("p") + "-/send"
    request = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    started = time.perf_counter()
    connection.writer.write(request.encode())
    answer = await connection.reader.readuntil(b"\r\n0\r\n\r\n")
    took = (time.perf_counter() - started) * 1000
    assert expected(mark, TURNS + number).encode() in answer, answer[:500]
    return took


async def report(programs):
    if "direct" not in programs.running:
        await programs.start("direct")
    own = await fresh(programs, "own-chat")
    write_chat_file(path := programs.home / "chat.jsonl", 2 * TURNS)
    programs.run("clawmini", "import", path, "--chat", "big")
    gateway, conversation = await Connection.to(own.target), Conversation(unseen=2 * TURNS, characters=400)
    await gateway.turn(conversation)
    first = await own_turn(own, 1)
    await asyncio.sleep(5)  # for the search index

    times = [(await own_turn(own, 2 + run), await gateway.turn(conversation)) for run in range(RUNS)]
    ours, relayed = map(median, zip(*times, strict=True))
    heading(f"Whole time of a turn, after {TURNS:,} turns", "Result")
    row("An own chat, ms", ours)
    row("Through the gateway, ms", relayed)
    row("Ratio", f"{ours / relayed:.2f}")
    row("An own chat's first turn, which reads all of it, ms", first)
