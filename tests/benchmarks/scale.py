"""clawmini alone, small beside large, to find what grows faster than its job."""

import asyncio
import json
import os
import sqlite3
import subprocess
import time
import urllib.request
from contextlib import closing
from datetime import UTC, datetime, timedelta
from statistics import median

import psutil

from tests.benchmarks.load import Connection, Conversation, prose
from tests.support.world import APIS

IMAGE = "data:image/png;base64,"
ATTACHMENTS = {
    "openai-chat": lambda data: {"type": "image_url", "image_url": {"url": IMAGE + data}},
    "openai-responses": lambda data: {"type": "input_image", "image_url": IMAGE + data},
    "claude": lambda data: {"type": "image", "source": {"type": "base64", "data": data}},
}
COMMANDS = [
    *("history", "history --chat big", "history --since 2020-01-01 --until 2020-01-01"),
    *("history --search needle", "history --search the", "history --search needle --chat default"),
    *("chats", "stats", "status", "jobs", "preview", "url p", "logs"),
    *("send mark-00000001", "remind 1h tea", "export --chat default"),
]
ROUTES = [
    *("", "-/chats", "-/messages?chat=big", "-/messages?search=the"),
    *("-/calls?chat=default", "-/seen?call=1", "-/news"),
]


def row(label, *values):
    cells = [
        value if isinstance(value, str) else f"{value:,.{0 if value >= 100 else 1}f}" for value in values
    ]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def heading(*names):
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}")


async def fresh(programs, name, **settings):
    if "clawmini" in programs.running:
        programs.stop("clawmini")
    programs.use_workspace(name, **settings)
    return await restarted(programs)


async def restarted(programs):
    if "clawmini" in programs.running:
        programs.stop("clawmini")
    return await Connection.to((await programs.start("clawmini"))[0])


async def large_requests(programs, api):
    connection, found = await fresh(programs, api), {}
    for count in (1000, 10_000):
        conversation = Conversation(api, unseen=count)
        found[f"{count:,} messages, all new, ms"] = await connection.turn(conversation)
        await asyncio.sleep(2)
        found[f"{count:,} messages, next turn, ms"] = median(
            [await connection.turn(conversation) for _ in range(9)]
        )
        connection = await restarted(programs)
        found[f"{count:,} messages, first after a restart, ms"] = await connection.turn(conversation)
    for megabytes in (2, 20):
        first, following = [], []
        for _ in range(5):
            image = ATTACHMENTS[api](os.urandom(megabytes * 500_000).hex())
            first.append(await connection.call(conversation := Conversation(api).ask(attachment=image)))
            conversation.answered(conversation.reply_from(connection.target))
            await asyncio.sleep(0.5)
            following.append(await connection.turn(conversation))
        found[f"{megabytes} MB image, ms"] = median(first)
        found[f"{megabytes} MB image, next turn, ms"] = median(following)

    connection, conversation = await fresh(programs, f"{api}-disk"), Conversation(api)
    for turns in (250, 500):
        for _ in range(250):
            await connection.turn(conversation)
        with closing(sqlite3.connect(programs.workspace / "data/history.db")) as db:
            await asyncio.sleep(1.5)
            found[f"On disk after {turns} turns, kB"] = db.execute("PRAGMA page_count").fetchone()[0] * 4.096

    streams = [await Connection.to(connection.target) for _ in range(500)]
    held = asyncio.gather(*(one.call(Conversation(api).ask(), True, **{"X-Hold": 3}) for one in streams))
    await asyncio.sleep(1.5)
    found["A small request beside 500 open streams, ms"] = median(
        [await connection.turn(Conversation(api)) for _ in range(50)]
    )
    found["Memory with 500 open streams, MB"] = programs.megabytes("clawmini")
    await held
    for one in streams:
        one.close()
    return found


def write_chat_file(path, count):
    start = datetime(2020, 1, 1, tzinfo=UTC)
    with open(path, "w") as file:
        for number in range(count):
            at = (start + timedelta(minutes=number)).isoformat()
            content = f"the {prose(200)}" + (" needle" if number % (count // 30) == 0 else "")
            role = "agent" if number % 2 else "user"
            print(
                json.dumps({"id": f"m{number}", "role": role, "content": content, "timestamp": at}), file=file
            )


def get(target, route):
    """Milliseconds for a route of the page."""
    started = time.perf_counter()
    urllib.request.urlopen(f"http://127.0.0.1:{target.port}{target.base.removesuffix('p')}{route}").read()
    return (time.perf_counter() - started) * 1000


def import_file(programs, path, found):
    started, most = time.perf_counter(), 0
    command = programs.command("clawmini", "import", path, "--chat", "big")
    process = psutil.Popen(
        command, env=programs.environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        most = max(most, process.memory_info().rss)
        time.sleep(0.01)
    count = int(process.communicate()[0].split()[1].replace(b",", b""))
    found |= {
        "`import`, rows a second": count / (time.perf_counter() - started),
        "`import`, memory, MB": most / 1e6,
    }


async def large_history(programs, count):
    connection, found = await fresh(programs, f"rows-{count}"), {}
    write_chat_file(path := programs.home / "chat.jsonl", count)
    import_file(programs, path, found)
    programs.run("clawmini", "send", "hi mark-00000001")
    talks = [Conversation() for _ in range(20)]
    found["A short chat's turn, ms"] = median([await connection.turn(talk) for talk in talks * 8])
    for command in COMMANDS:
        found[f"`{command}`, ms"] = median(programs.run("clawmini", *command.split()) for _ in range(7))
    for route in ROUTES:
        found[f"Page `/{route}`, ms"] = median(get(connection.target, route) for _ in range(15))
    for command in ("export", f"backup {programs.home}/backup-{count}", "chats delete big --yes"):
        found[f"`{command.partition(' /')[0]}`, ms"] = programs.run("clawmini", *command.split(), quiet=True)
    return found


async def report(programs):
    await programs.start("direct")
    results = [await large_requests(programs, api) for api in APIS]
    heading("Whole time of a call", "Chat Completions", "Responses", "Anthropic")
    for label in results[0]:
        row(label, *(found[label] for found in results))

    results = [await large_history(programs, count) for count in (1000, 1_000_000)]
    heading("Stored messages", "1,000", "1,000,000")
    for label in results[0]:
        row(label, *(found[label] for found in results))

    heading("Measure", "Result")
    await fresh(
        programs, "idle", jobs={f"job{n}": {"cron": f"{n % 60} 3 1 6 *", "message": "m"} for n in range(100)}
    )
    await asyncio.sleep(3)
    before = sum(programs.running["clawmini"].cpu_times()[:2])
    await asyncio.sleep(30)
    row(
        "Idle with 100 jobs, share of a core",
        f"{(sum(programs.running['clawmini'].cpu_times()[:2]) - before) / 30:.2%}",
    )
