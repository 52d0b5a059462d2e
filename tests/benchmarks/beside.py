"""How long small requests take while something large goes on."""

import asyncio
import os
import time
from statistics import quantiles

from tests.benchmarks.load import Connection, Conversation
from tests.benchmarks.scale import fresh, get, heading, row, write_chat_file


async def slowest_while(connection, busy):
    """The 99th percentile of small requests, 200 a second until `busy` is done.

    Each is timed from when it was due, so a stall counts for every request that it holds up.
    """
    task, times, due, ended = asyncio.ensure_future(busy), [], time.perf_counter(), []
    task.add_done_callback(lambda _: ended.append(time.perf_counter()))
    while not ended or due < ended[0]:
        late = time.perf_counter() - due
        if late < 0:
            await asyncio.sleep(-late)
        times.append(max(0, late) * 1000 + await connection.turn(Conversation()))
        due += 0.005
    await task
    return quantiles(times, n=100, method="inclusive")[98]


async def report(programs):
    await programs.start("direct")
    write_chat_file(path := programs.home / "chat.jsonl", 1_000_000)
    huge = [Conversation(unseen=10_000) for _ in range(5)]
    connection = await fresh(programs, "beside")
    other = await Connection.to(connection.target)
    os.sync()  # or the disk would still be writing that file while requests are timed alone

    async def one_a_second():
        for conversation in huge:
            await other.turn(conversation)
            await asyncio.sleep(1)

    def command(*words):
        return asyncio.to_thread(programs.run, "clawmini", *words)

    def searches():
        return asyncio.to_thread(
            lambda: [get(other.target, "-/messages?search=the+needle") for _ in range(500)]
        )

    jobs = {
        "Alone": lambda: asyncio.sleep(15),
        "Beside requests of 10,000 new messages": one_a_second,
        "Beside their next turns": one_a_second,
        "Beside the import of a million rows": lambda: command("import", path, "--chat", "big"),
        "Beside searches of those in the page": searches,
        "Beside the deletion of that chat": lambda: command("chats", "delete", "big", "--yes"),
    }
    heading("Small requests", "99th percentile, ms", "Times that alone", "Seconds measured")
    alone = None
    for label, job in jobs.items():
        started = time.perf_counter()
        slowest = await slowest_while(connection, job())
        alone = alone or slowest
        row(label, slowest, slowest / alone, time.perf_counter() - started)
