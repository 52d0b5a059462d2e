"""Imports of large, generated history files. Their text is cut from Python's standard library.

A time is that of the whole command, with no daemon. It includes the search index, and syncing the disk.
"""

import json
import os
import random
import subprocess
import sysconfig
import time
from pathlib import Path

from tests.support.transcripts import ChatGPT, ClaudeCode, thinking, tool_use

CHANCE = random.Random(1)
CORPUS = "".join(path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))


def words(mean):
    start = CHANCE.randrange(len(CORPUS))
    return CORPUS[start : start + int(CHANCE.expovariate(1 / mean))] + "."


def write_claude_code(folder, size):
    """Sessions of up to 25 turns, with eight tool calls to a turn. A result is in its line twice."""
    while size > 0:
        log = ClaudeCode(f"session-{size}")
        for _ in range(CHANCE.randint(1, 25)):
            log.user(words(200))
            for _ in range(8):
                call, output = tool_use(command=words(400)), words(3000)
                log.reply(thinking(CHANCE.randbytes(400).hex(), words(400)), words(100), call)
                log.result(call, output, toolUseResult={"stdout": output})
            log.reply(words(1200))
        size -= log.save(folder / f"{log.session}.jsonl").stat().st_size


def write_chatgpt(path, size):
    """Conversations of up to 15 turns, on one line."""
    with open(path, "w") as file:
        while file.tell() < size:
            tree = ChatGPT(f"conversation-{file.tell()}", title=words(30))
            for _ in range(CHANCE.randint(1, 15)):
                tree.add("user", words(300), metadata={"request_id": "87d189bb49d412c5-IAD"})
                ending = {"finish_details": {"type": "stop"}, "citations": [], "is_complete": True}
                tree.add("assistant", words(2000), metadata=ending)
            file.write(("," if file.tell() else "[") + json.dumps(tree.conversation))
        file.write("]")


def measure(programs, name, source):
    paths = list(source.iterdir()) if source.is_dir() else [source]
    megabytes, started = sum(path.stat().st_size for path in paths) / 1e6, time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # Through `time`, since a child of this process would start with this one's peak of memory.
    command = ["/usr/bin/time", "-f", "%U %S %M", *programs.command("clawmini", "import", source)]
    *_, report, usage = subprocess.run(
        command, env=programs.environment, check=True, **pipes
    ).stdout.splitlines()
    wall, (user, system, kilobytes) = time.perf_counter() - started, map(float, usage.split())
    cpu, stored = user + system, os.path.getsize(programs.workspace / "data/history.db") / 1e6
    print(
        f"| {name} | {megabytes:,.0f} | {len(paths):,} | {report.split()[1]} | {wall:.2f} | {cpu:.2f} "
        f"| {megabytes / wall:,.0f} | {megabytes / cpu:,.0f} | {kilobytes / 1000:.0f} | {stored:,.0f} |",
        flush=True,
    )


async def report(programs):
    columns = (
        "Import",
        "MB",
        "Files",
        "Messages",
        "Wall, s",
        "CPU, s",
        "MB/s",
        "MB/CPU s",
        "Memory, MB",
        "Database, MB",
    )
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    write_claude_code(folder := programs.home / "projects", 1e9)
    measure(programs, "Claude Code", folder)
    measure(programs, "The same again", folder)
    programs.use_workspace("second")
    write_chatgpt(path := programs.home / "conversations.json", 3e8)
    measure(programs, "ChatGPT, on one line", path)
